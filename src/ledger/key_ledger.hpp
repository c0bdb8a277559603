#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "base/platform.hpp"
#include "ledger/upkeep.hpp"

namespace semel::ledger {

/// Runs a KeyStore on a worker. Whatever arrives during one commit goes into the next. Between commits it does the
/// Upkeep.
class KeyLedger {
 public:
  /// Past this many waiting claims and events, a new one fails at once. Settlements are bounded by the claims that
  /// succeeded.
  static constexpr std::size_t max_waiting = 65'536;
  /// An operation that has waited this long for its turn or for a lock fails.
  static constexpr Duration max_wait = std::chrono::seconds{3};

  /// Operations that a caller has gathered. Each must live until its `done` has run.
  struct Batch {
    std::vector<Settlement*> settlements;
    std::vector<Claim*> claims;
    std::vector<Event*> events;

    bool empty() const { return settlements.empty() && claims.empty() && events.empty(); }
  };

  /// For `max_size`, see LedgerStatus.
  KeyLedger(std::unique_ptr<KeyStore> store, const Platform& platform, std::int64_t max_size);
  /// Finishes what is queued.
  ~KeyLedger();
  KeyLedger(const KeyLedger&) = delete;
  KeyLedger& operator=(const KeyLedger&) = delete;

  /// Empties `batch`. Any thread may call; it does not block.
  void submit(Batch& batch);

  LedgerStatus& status() { return status_; }

 private:
  Duration step();
  void take_queued();
  void apply();
  void accept();
  void refuse_late(Time now);
  /// Whether the operation goes into another batch, and has been made ready for that.
  bool goes_again(Operation& operation) const;

  std::unique_ptr<KeyStore> store_;
  const Clock& clock_;
  LedgerStatus status_;

  // These two belong to the worker.
  Upkeep upkeep_;
  Batch taken_;

  std::mutex mutex_;
  Batch queued_;
  /// The claims and events in `taken_`.
  std::size_t taken_count_ = 0;
  std::atomic<bool> stopping_{false};
  std::unique_ptr<Worker> worker_;
};

}  // namespace semel::ledger
