#pragma once

#include <map>

#include "io/offload.hpp"
#include "relay/courier.hpp"

namespace semel::relay {

/// Delivers the outbox and the inbox, with an event loop on one thread and the ledger on another. What ends during one
/// commit is reported in the next, which also leases more. One thread controls it.
class Engine {
 public:
  Engine(const Platform& platform, Ledger ledger, Targets targets, Bounds bounds = {});
  /// Cuts short the attempts that a drain has not let finish, and waits for the threads.
  ~Engine();
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  void use(Targets targets);
  /// Takes no more messages, and lets the attempts under way finish.
  void drain() { loop_.enter(io::Loop::Phase::draining); }
  bool drained() const { return loop_.has_ended(); }
  /// After `drain`; it blocks.
  void await_drained() { loop_.join(); }

 private:
  io::Detached run();
  io::Task<bool> commit_rounds(std::vector<ledger::Round>& rounds);
  void adopt(const Targets& targets);
  void share_out();
  void wake();
  void report_strays();
  void correct_timings();

  ledger::OutboxRecords& outbox();

  Bounds bounds_;
  Duration beat_offset_;
  io::Loop loop_;
  http::Client client_{loop_, static_cast<std::size_t>(bounds_.attempts)};
  std::map<std::string, Courier> couriers_;
  std::function<void()> waker_;
  bool woken_ = false;
  log::Throttle throttle_;
  // These three belong to the ledger's thread.
  std::int64_t timings_corrected_to_ = 0;
  Time timings_rest_until_;
  Ledger ledger_;
  io::Offload on_ledger_{loop_};
};

}  // namespace semel::relay
