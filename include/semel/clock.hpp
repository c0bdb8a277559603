#pragma once

#include <atomic>
#include <chrono>

namespace semel {

using Duration = std::chrono::microseconds;
/// Microseconds since the Unix epoch.
using Time = std::chrono::sys_time<Duration>;

/// A source of time. `now` is called from any thread and must not block.
class Clock {
 public:
  virtual ~Clock() = default;
  virtual Time now() const = 0;
};

/// The system's time, which jumps when someone sets it.
const Clock& wall_clock();

/// Starts at the system's time, then only moves forward at a steady pace, whatever the system's time is set to.
const Clock& steady_clock();

/// A clock for tests: it moves when told to. Thread-safe.
class ManualClock final : public Clock {
 public:
  explicit ManualClock(Time start = Time{}) : ticks_(start.time_since_epoch().count()) {}

  Time now() const override { return Time{Duration{ticks_.load()}}; }
  void set(Time time) { ticks_ = time.time_since_epoch().count(); }
  void advance(Duration by) { ticks_ += by.count(); }

 private:
  std::atomic<Duration::rep> ticks_;
};

}  // namespace semel
