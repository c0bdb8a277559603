#pragma once

#include <algorithm>

#include "semel/clock.hpp"

namespace semel::rules {

/// Notices when a ledger's clock is stepped, by comparing it with a steady one. While the two disagree nobody knows
/// which is right, so a record's life starts at the later time, and is judged by the earlier.
class ClockWatch {
 public:
  /// A smaller difference is drift, or the time that a reading took.
  static constexpr Duration tolerance = std::chrono::seconds{5};
  /// A step that has lasted this long was a correction, and is believed.
  static constexpr Duration doubt_lasts = std::chrono::hours{24};

  /// Gives an opinion from another clock before the first reading, since the ledger's may be wrong already.
  void expect(Time other, Time steady) {
    believed_offset_ = last_offset_ = other - steady;
    stepped_at_ = steady;
    has_belief_ = true;
  }

  /// Takes a reading of both clocks. One that `took` long could pass for a step, and is dropped.
  void observe(Time ledger, Time steady, Duration took = {}) {
    if (took >= tolerance / 2) return;
    if (!has_belief_) expect(ledger, steady);
    const Duration offset = ledger - steady;
    if (has_reading_ && std::chrono::abs(offset - last_offset_) > tolerance) {
      stepped_at_ = steady;
      set_back_by_ += std::max(Duration::zero(), last_offset_ - offset);
    }
    has_reading_ = true;
    last_offset_ = offset;
    if (std::chrono::abs(step()) <= tolerance || steady - stepped_at_ >= doubt_lasts) believed_offset_ = offset;
  }

  /// How far the ledger's clock is ahead of what is believed. It is below zero if it is behind.
  Duration step() const { return last_offset_ - believed_offset_; }

  Time believed(Time steady) const { return steady + believed_offset_; }
  /// What the ledger's clock would show if it had not been stepped is between these two.
  Time earliest(Time steady) const { return has_belief_ ? steady + believed_offset_ - tolerance : Time{}; }
  Time latest(Time steady) const { return has_belief_ ? steady + believed_offset_ + tolerance : far_future; }

  /// How far the clock has been set back since `mended` was last called.
  Duration set_back_by() const { return set_back_by_; }
  void mended() { set_back_by_ = {}; }

 private:
  /// Every store can hold it.
  static constexpr Time far_future{std::chrono::days{365 * 1'000}};

  Duration believed_offset_{};
  Duration last_offset_{};
  Time stepped_at_;
  Duration set_back_by_{};
  bool has_belief_ = false;
  bool has_reading_ = false;
};

}  // namespace semel::rules
