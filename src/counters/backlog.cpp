#include "counters/backlog.hpp"

#include <algorithm>

namespace semel::counters {
namespace {

/// Longer than any `max_wait`, and short enough to add to a time.
constexpr Duration longest_wait = 100 * Limit::max_window;

/// The time that `count` things take, at `per_window` to a window.
Duration time_for(std::int64_t count, std::int64_t per_window, Duration window) {
  const auto micros = ((static_cast<__int128_t>(count) * window.count()) + per_window - 1) / per_window;
  return Duration{static_cast<std::int64_t>(std::min<__int128_t>(micros, longest_wait.count()))};
}

/// A limit of 10 admits only 6 a window to costs of 6.
std::int64_t usable_quota(const Limit& limit, const Backlog& backlog) {
  return std::max<std::int64_t>(1, limit.capacity() - (limit.capacity() % backlog.common_factor));
}

Duration wait_for_gcra(const Decision& decision, const Limit& limit, const Backlog& backlog) {
  const auto lacking = backlog.cost - decision.remaining;
  if (lacking <= 0) return {};
  if (decision.reset_after == Duration::zero()) return time_for(lacking, limit.quota, limit.window);
  return decision.reset_after + time_for(lacking - 1, limit.quota, limit.window);
}

/// Whatever passes in one window takes the place of what passed in the one before. So the backlog is a first part,
/// which passes when there is room for it, and then whole windows.
Duration wait_for_windows(const Decision& decision, std::int64_t judged_cost, const Limit& limit,
                          const Backlog& backlog) {
  const auto first_part = cost_to_judge(limit, backlog);
  const auto windows = time_for((backlog.cost - first_part) / usable_quota(limit, backlog), 1, limit.window);
  if (first_part > decision.remaining) {
    return windows + std::max(decision.reset_after, judged_cost <= first_part ? decision.retry_after : Duration{});
  }
  if (limit.algorithm == Algorithm::sliding || windows == Duration::zero()) return windows;
  const bool is_unused = decision.reset_after == Duration::zero();
  return windows - (is_unused ? decision.at.time_since_epoch() % limit.window : limit.window - decision.reset_after);
}

}  // namespace

std::int64_t cost_to_judge(const Limit& limit, const Backlog& backlog) {
  if (limit.algorithm == Algorithm::concurrent) return 1;
  return ((backlog.cost - 1) % usable_quota(limit, backlog)) + 1;
}

void yield_to_waiters(Decision& decision, std::int64_t judged_cost, const Limit& limit, const Backlog& backlog) {
  decision.verdict = Verdict::refused;
  // Slots can be released at any moment, so all that is known is when their leases end.
  if (limit.algorithm == Algorithm::concurrent) return;
  decision.retry_after = limit.algorithm == Algorithm::gcra ? wait_for_gcra(decision, limit, backlog)
                                                            : wait_for_windows(decision, judged_cost, limit, backlog);
}

}  // namespace semel::counters
