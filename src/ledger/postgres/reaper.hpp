#pragma once

#include <atomic>
#include <functional>
#include <thread>

#include "ledger/key_store.hpp"
#include "ledger/postgres/connection.hpp"

namespace semel::ledger::postgres {

/// One batch of KeyStore::reap, of what had expired at `time`.
Reaped reap_batch(Connection& connection, std::int64_t most, Time time, bool short_of_space);

/// Works off a backlog of large records on a thread and a session of its own, which last only as long as that takes.
/// Deleting them waits for the disk, which must not hold up any claim.
class BacklogReaper {
 public:
  using Connect = std::function<std::unique_ptr<Connection>()>;

  explicit BacklogReaper(Connect connect) : connect_(std::move(connect)) {}

  bool is_running() const { return running_; }
  /// It stops at a failure, or after the first batch that is not large.
  void start(std::int64_t most, Time time, bool short_of_space);

 private:
  Connect connect_;
  std::atomic<bool> running_{false};
  std::jthread thread_;
};

}  // namespace semel::ledger::postgres
