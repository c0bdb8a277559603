#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "config/settings.hpp"
#include "ledger/key_ledger.hpp"

namespace semel::http {
class Listener;
struct Accepted;
}  // namespace semel::http

namespace semel::gateway {

struct Common;
struct Plan;

/// The gateway's threads and its listening socket. One thread controls it, and none of its calls blocks.
class Server {
 public:
  /// Loads all that the settings name, as `start` would, and serves nothing.
  static Result<> check(config::Settings settings);
  /// The ledger has to outlive the server.
  static Result<std::unique_ptr<Server>> start(config::Settings settings, std::shared_ptr<CounterStore> counters,
                                               ledger::KeyLedger& ledger);

  explicit Server(std::unique_ptr<Common> common);
  /// Cuts short whatever is still running, and waits for the threads.
  ~Server();
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;

  const config::Settings& settings() const;
  const std::shared_ptr<const Plan>& plan() const { return plan_; }
  Common& common() { return *common_; }
  const HostPort& address() const { return address_; }

  /// If it fails, the old settings go on.
  Result<> reload(config::Settings settings);

  /// Stops accepting, and lets the requests under way finish.
  void drain();
  bool drained() const { return running_workers_ == 0; }

 private:
  class Worker;

  void apply_bounds();
  Worker& choose_worker();
  void dispatch(const http::Accepted& accepted);

  std::shared_ptr<const Plan> plan_;
  HostPort address_;
  std::unique_ptr<Common> common_;
  std::atomic<std::size_t> running_workers_{0};
  std::vector<std::unique_ptr<Worker>> workers_;
  // These two belong to the first worker's thread.
  std::unique_ptr<http::Listener> listener_;
  std::size_t next_worker_ = 0;
};

}  // namespace semel::gateway
