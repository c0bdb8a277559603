#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "ledger/key_store.hpp"

namespace semel::ledger {

/// Runs a KeyStore on a thread of its own. Whatever arrives during one commit goes into the next. Between commits it
/// renews the lease of every claim that has not been settled, and reaps.
class KeyLedger {
 public:
  /// Past this many waiting claims or events, a new one fails at once. Settlements are bounded by the claims that
  /// succeeded.
  static constexpr std::size_t max_queued_claims = 65'536;

  /// Operations that a caller has gathered. Each must live until its `done` has run.
  struct Batch {
    std::vector<Settlement*> settlements;
    std::vector<Claim*> claims;
    std::vector<Event*> events;

    bool empty() const { return settlements.empty() && claims.empty() && events.empty(); }
  };

  KeyLedger(std::unique_ptr<KeyStore> store, const Clock& clock);
  /// Finishes what is queued.
  ~KeyLedger();
  KeyLedger(const KeyLedger&) = delete;
  KeyLedger& operator=(const KeyLedger&) = delete;

  /// Empties `batch`. Any thread may call; it does not block.
  void submit(Batch& batch);

 private:
  class Upkeep;

  void run();
  void apply(Batch& batch, Upkeep& upkeep);
  void accept(std::vector<Event*>& events, Upkeep& upkeep);
  bool take(Batch& batch, Duration patience);

  std::unique_ptr<KeyStore> store_;
  const Clock& clock_;
  std::mutex mutex_;
  std::condition_variable arrived_;
  Batch queued_;
  bool stopping_ = false;
  std::thread thread_;
};

/// A new attempt at the key.
Attempt make_attempt(const rules::KeyDigest& digest);

}  // namespace semel::ledger
