#pragma once

#include <atomic>
#include <map>
#include <thread>

#include "relay/courier.hpp"
#include "semel/batcher.hpp"

namespace semel::relay {

/// Delivers the outbox and the inbox, with an event loop on one thread and the ledger on another. What ends during one
/// commit is reported in the next, which also leases more. One thread controls it.
class Service {
 public:
  Service(Ledger ledger, Targets targets, Bounds bounds = {});
  /// Cuts short the attempts that a drain has not let finish, and waits for the threads.
  ~Service();
  Service(const Service&) = delete;
  Service& operator=(const Service&) = delete;

  void use(Targets targets);
  /// Takes no more messages, and lets the attempts under way finish.
  void drain();
  bool drained() const { return drained_; }
  /// After `drain`; it blocks.
  void await_drained() const { drained_.wait(false); }

 private:
  http::Detached run();
  http::Task<> rest(http::Signal& signal, Duration longest);
  http::Task<bool> take_turn(std::vector<ledger::Round>& rounds);
  void adopt(const Targets& targets);
  void share_out();
  void wake();
  void report_strays();
  void correct_timings();

  Bounds bounds_;
  http::Loop loop_;
  http::Upstreams upstreams_{loop_, static_cast<std::size_t>(bounds_.attempts)};
  std::map<std::string, Courier> couriers_;
  std::function<void()> waker_;
  bool woken_ = false;
  log::Throttle throttle_;
  std::atomic<bool> drained_{false};
  // These two belong to the ledger's thread.
  std::int64_t timings_corrected_to_ = 0;
  Time timings_rest_until_;
  Batcher ledger_;
  std::jthread thread_;
};

}  // namespace semel::relay
