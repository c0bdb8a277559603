#pragma once

#include <memory>
#include <vector>

#include "gateway/gateway.hpp"

namespace semel::gateway {

/// The gateway's threads and its listening socket. One thread controls it, and only its destructor blocks.
class Server {
 public:
  /// The platform and the ledger have to outlive it.
  Server(const Platform& platform, const std::shared_ptr<const Plan>& plan, ledger::KeyLedger& ledger);
  /// Cuts short whatever is still running, and waits for the threads.
  ~Server();
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;

  /// Listens, if the settings have a gateway, and starts the threads.
  Result<> start();
  /// For the requests that begin from now on.
  void use(const std::shared_ptr<const Plan>& plan);

  Common& common() { return common_; }
  const HostPort& address() const { return address_; }

  /// Stops accepting, and lets the requests under way finish.
  void drain() { stop(io::Loop::Phase::draining); }
  bool drained() const;

 private:
  struct Thread;

  void apply_bounds(const config::Settings& settings);
  Thread& choose_thread();
  void dispatch(const io::Accepted& accepted);
  void stop(io::Loop::Phase phase);

  const Platform& platform_;
  const bool listens_;
  HostPort address_;
  Common common_;
  std::vector<std::unique_ptr<Thread>> threads_;
  // These two belong to the first thread.
  std::optional<io::Listener> listener_;
  std::size_t next_thread_ = 0;
};

}  // namespace semel::gateway
