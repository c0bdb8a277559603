#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "semel/clock.hpp"

namespace semel::rules {

/// A Retry-After value, in seconds or as a date. Zero if it is neither, and at most a day.
Duration read_retry_after(std::string_view value, Time now);

/// How long a message waits after a failed attempt that had `earlier` before it; none if it is now a dead letter.
/// `status` is 0 if no reply came, and `chance` any random number.
std::optional<Duration> delay_after_failure(std::span<const Duration> schedule, std::int64_t earlier, int status,
                                            Duration retry_after, std::int64_t chance);

/// When a pending message may be sent.
struct Timing {
  Time not_before;
  /// None while it waits for an earlier message of its key.
  std::optional<Time> due_at;

  bool operator==(const Timing&) const = default;
};

/// What shows by which clock a message was timed.
struct MessageHistory {
  Time created_at;
  /// Of its last failed attempt.
  std::optional<Time> failed_at;
  bool leased = false;
};

/// A clock that was ahead by less than this delays a message by no more, and is not corrected for.
inline constexpr Duration least_corrected_step = std::chrono::minutes{1};

/// Finds a timing that only a clock that was ahead can have given, and makes it count from `now`, which has to be read
/// after the message was. Correcting it twice changes nothing. `lease` is the longest that this relay takes.
Timing correct_timing(Timing timing, const MessageHistory& history, Duration lease, Time now);

/// How hard one recipient is pressed. One that is down costs next to nothing, and one success restores the pace.
class Pace {
 public:
  explicit Pace(int concurrency) : most_(concurrency), window_(concurrency) {}

  /// How many attempts may be under way.
  int window() const { return window_; }
  Time next_start() const { return next_start_; }

  void start(Time now);
  void pause(Time until);
  void end(int status, Duration retry_after, Time now);

 private:
  int most_;
  int window_;
  int failures_in_a_row_ = 0;
  Duration spacing_{};
  Time paused_until_;
  Time next_start_;
};

}  // namespace semel::rules
