#pragma once

#include <atomic>
#include <memory>

#include "base/log.hpp"
#include "ledger/key_store.hpp"

namespace semel::ledger {

/// What other threads may know of a ledger, and tell it.
struct LedgerStatus {
  /// Where the ledger's volume cannot be seen.
  static constexpr std::int64_t default_size = std::int64_t{32} << 30;

  /// The setting; 0 for none.
  std::atomic<std::int64_t> max_size{0};

  std::atomic<std::int64_t> used_bytes{0};
  std::atomic<std::int64_t> size_bytes{0};
  std::atomic<bool> full{false};
  /// When a request's operation last failed.
  std::atomic<Time> failed_at{};
  std::atomic<Duration> clock_step{};
};

/// What a gateway's ledger needs besides its commits. It renews the lease of every claim that has not been settled,
/// reaps, and shares out the space. One thread at a time may use it.
class Upkeep {
 public:
  Upkeep(KeyStore& store, const Clock& clock, LedgerStatus& status);
  ~Upkeep();
  Upkeep(const Upkeep&) = delete;
  Upkeep& operator=(const Upkeep&) = delete;

  // Before a commit, these decide whether there is space. An event that is not admitted has its failure.
  void admit(std::span<Claim* const> claims, Time now);
  void admit(Settlement& settlement, Time now) const;
  bool admit(Event& event);

  // After it. `started` is when it began.
  void note(Claim& claim, Time started);
  void note(const Settlement& settlement, Time started);
  void note(const Event& event);

  /// Does what is due, and says how long until more is.
  Duration run();

  /// Of a failure that a request has met.
  void report(const Error& error);

 private:
  class Leases;

  void reap(Time now);
  void measure(Time now);
  void watch_clock();
  void count(const Operation& operation, std::size_t bytes, Time now);
  void refuse(Operation& operation, rules::LedgerSpace::Verdict verdict, std::string_view what);
  void log_failure(const Error& error);

  KeyStore& store_;
  const Clock& clock_;
  LedgerStatus& status_;
  std::unique_ptr<Leases> leases_;
  rules::LedgerSpace space_;

  Time next_reap_;
  bool behind_ = false;
  std::int64_t claimed_since_reap_ = 0;
  Time measured_at_;
  std::int64_t written_since_measure_ = 0;
  log::Throttle failure_throttle_;
  log::Throttle space_throttle_;
};

}  // namespace semel::ledger
