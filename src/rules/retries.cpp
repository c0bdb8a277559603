#include "rules/retries.hpp"

#include "base/text.hpp"
#include "base/units.hpp"

namespace semel::rules {
namespace {

constexpr Duration longest_retry_after = std::chrono::hours{24};
/// For a whole destination. The message that was refused waits for all that it was told to.
constexpr Duration longest_pause = std::chrono::seconds{30};
constexpr int failures_before_spacing = 32;
constexpr Duration spacing_when_down = std::chrono::seconds{1};
/// Any other failure may be the fault of single messages, behind which good ones wait.
constexpr Duration spacing_when_failing = std::chrono::milliseconds{5};

}  // namespace

Duration read_retry_after(std::string_view value, Time now) {
  if (value.empty()) return {};
  if (const auto seconds = to_integer(value)) {
    return std::chrono::seconds{std::clamp<std::int64_t>(*seconds, 0, ceil_seconds(longest_retry_after))};
  }
  return std::clamp(parse_time(value).value_or(now) - now, Duration::zero(), longest_retry_after);
}

std::optional<Duration> delay_after_failure(std::span<const Duration> schedule, std::int64_t earlier, int status,
                                            Duration retry_after, std::int64_t chance) {
  if (status == 410 || earlier >= std::ssize(schedule)) return std::nullopt;
  const auto delay = std::max(schedule[earlier], retry_after);
  // Up to a quarter more, so that what failed together does not come back together.
  return delay + Duration{static_cast<std::uint64_t>(chance) % static_cast<std::uint64_t>((delay.count() / 4) + 1)};
}

Timing correct_timing(Timing timing, const MessageHistory& history, Duration lease, Time now) {
  // Another relay's settings may give it a longer lease.
  constexpr Duration lease_margin = std::chrono::hours{1};
  const Time future = now + least_corrected_step;
  const bool put_off = timing.not_before > history.created_at;
  if (timing.not_before >= future && !put_off) timing.not_before = now;
  if (!timing.due_at || *timing.due_at < future) return timing;

  Time& due_at = *timing.due_at;
  if (history.leased) {
    if (due_at > now + lease + lease_margin) due_at = now + lease;
  } else if (!history.failed_at) {
    due_at = std::min(due_at, std::max(timing.not_before, now));
  } else if (*history.failed_at >= future && due_at >= *history.failed_at) {
    // A pause that is longer than the step would still look uncorrected afterwards, so it is left to run.
    const Time corrected = now + (due_at - *history.failed_at);
    if (corrected < *history.failed_at) due_at = corrected;
  }
  return timing;
}

void Pace::start(Time now) {
  if (spacing_ > Duration::zero()) next_start_ = now + spacing_;
}

void Pace::pause(Time until) {
  paused_until_ = std::max(paused_until_, until);
  next_start_ = std::max(next_start_, until);
}

void Pace::end(int status, Duration retry_after, Time now) {
  if (status / 100 == 2) {
    window_ = std::min(window_ + 1, most_);
    failures_in_a_row_ = 0;
    spacing_ = {};
    next_start_ = paused_until_;
    return;
  }
  const bool overloaded = status == 429 || status == 502 || status == 504 || retry_after > Duration::zero();
  if (overloaded) window_ = std::max(window_ / 2, 1);
  if (status == 429) pause(now + std::min(retry_after, longest_pause));
  failures_in_a_row_ = std::min(failures_in_a_row_ + 1, failures_before_spacing);
  if (failures_in_a_row_ < failures_before_spacing) return;
  const bool down = overloaded || status == 0 || status == 503;
  spacing_ = std::clamp(spacing_ + spacing_ / 16, Duration{1'000}, down ? spacing_when_down : spacing_when_failing);
}

}  // namespace semel::rules
