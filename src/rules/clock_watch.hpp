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

  /// Takes a reading of both clocks.
  void observe(Time ledger, Time steady) {
    const Duration offset = ledger - steady;
    if (!has_reading_) believed_offset_ = last_offset_ = offset;
    has_reading_ = true;
    if (std::chrono::abs(offset - last_offset_) > tolerance) {
      stepped_at_ = steady;
      went_back_ = went_back_ || offset < last_offset_;
    }
    last_offset_ = offset;
    if (std::chrono::abs(step()) <= tolerance || steady - stepped_at_ >= doubt_lasts) believed_offset_ = offset;
  }

  /// How far the ledger's clock is ahead of what is believed. It is below zero if it is behind.
  Duration step() const { return last_offset_ - believed_offset_; }

  Time believed(Time steady) const { return steady + believed_offset_; }
  /// What the ledger's clock would show if it had not been stepped is between these two.
  Time earliest(Time steady) const { return has_reading_ ? steady + believed_offset_ - tolerance : Time{}; }
  Time latest(Time steady) const { return has_reading_ ? steady + believed_offset_ + tolerance : far_future; }

  /// Whether the clock has been set back since `mended` was last called.
  bool went_back() const { return went_back_; }
  void mended() { went_back_ = false; }

 private:
  /// Every store can hold it.
  static constexpr Time far_future{std::chrono::days{365 * 1'000}};

  Duration believed_offset_{};
  Duration last_offset_{};
  Time stepped_at_;
  bool has_reading_ = false;
  bool went_back_ = false;
};

}  // namespace semel::rules
