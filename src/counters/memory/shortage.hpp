#pragma once

#include <atomic>
#include <string>

#include "base/log.hpp"
#include "rules/algorithms.hpp"

namespace semel::counters {

/// Remembers that a table lacked memory, and says so in the log. A shortage can last for days, so it is logged once a
/// minute. Thread-safe.
class Shortage {
 public:
  explicit Shortage(std::string message) : message_(std::move(message)) {}

  void note(Time now) {
    noted_at_.store(now, std::memory_order_relaxed);
    auto logged_at = logged_at_.load(std::memory_order_relaxed);
    if (now - logged_at >= recent && logged_at_.compare_exchange_strong(logged_at, now)) log::warn(message_);
  }

  bool is_recent(Time now) const { return now - noted_at_.load(std::memory_order_relaxed) < recent; }

 private:
  static constexpr Duration recent = std::chrono::minutes{1};

  std::string message_;
  std::atomic<Time> noted_at_{rules::never_used};
  std::atomic<Time> logged_at_{rules::never_used};
};

}  // namespace semel::counters
