#include "rules/ledger_space.hpp"

#include <algorithm>
#include <cmath>

namespace semel::rules {
namespace {

/// Alone, a flow stops at two thirds of the ledger, and a caller at eight ninths.
constexpr double flow_multiple = 2;
constexpr double caller_multiple = 8;

/// A reply up to this size is always kept. The space that a ledger leaves unused on its volume is for these.
constexpr std::int64_t small_reply_bytes = 65'536;

}  // namespace

double LedgerSpace::Holding::left_at(Time now) const {
  return bytes * std::exp(-std::chrono::duration<double>(now - at) / retention);
}

void LedgerSpace::measured(std::int64_t used, std::int64_t size) {
  used_ = used;
  size_ = size;
}

double LedgerSpace::held_by(const std::vector<Holding>& holdings, std::uint64_t hash, Time now) const {
  const auto& holding = holdings[hash % places];
  const auto stored = std::min(holding.left_at(now), static_cast<double>(used_));
  return stored + static_cast<double>(holding.running * small_reply_bytes);
}

LedgerSpace::Verdict LedgerSpace::judge(const Writer& writer, std::int64_t bytes, Time now) const {
  if (is_full() || bytes > free()) return Verdict::full;
  const auto promised = bytes + (running_ * small_reply_bytes);
  if (used_ + promised <= size_ / 2) return Verdict::fits;
  // The others' requests are left out here, or one caller's burst would get everybody refused.
  const auto own_running = callers_[writer.caller % places].running * small_reply_bytes;
  auto rest = static_cast<double>(free() - bytes - own_running);
  // Each instance, and each restart, gives a writer a new share. So in the last ninth the shares shrink much faster.
  rest *= std::clamp(rest * (caller_multiple + 1) / static_cast<double>(size_), 0.0, 1.0);
  const bool within_share = held_by(flows_, writer.flow, now) <= flow_multiple * rest &&
                            held_by(callers_, writer.caller, now) <= caller_multiple * rest;
  return within_share ? Verdict::fits : Verdict::over_share;
}

// The last quarter takes large replies only from callers who hold little.
bool LedgerSpace::takes_reply(const Writer& writer, std::int64_t bytes, Time now) const {
  if (bytes <= small_reply_bytes || free() - bytes >= size_ / 4) return true;
  const double held = held_by(callers_, writer.caller, now) + static_cast<double>(bytes);
  return held * caller_multiple <= static_cast<double>(free());
}

void LedgerSpace::add_running(const Writer& writer, int requests) {
  running_ += requests;
  callers_[writer.caller % places].running += requests;
  flows_[writer.flow % places].running += requests;
}

void LedgerSpace::add(const Writer& writer, std::int64_t bytes, Duration retention, Time now) {
  used_ += bytes;
  for (auto* holding : {&callers_[writer.caller % places], &flows_[writer.flow % places]}) {
    const double before = holding->left_at(now);
    // It fades at the pace of what makes up the most of it.
    const double share = static_cast<double>(bytes) / (before + static_cast<double>(bytes) + 1);
    const auto pace =
        holding->retention + std::chrono::duration_cast<Duration>((retention - holding->retention) * share);
    *holding = {before + static_cast<double>(bytes), now, pace, holding->running};
  }
}

}  // namespace semel::rules
