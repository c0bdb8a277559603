#include "semel/clock.hpp"

#include "base/steady_now.hpp"

namespace semel {
namespace {

class WallClock final : public Clock {
 public:
  Time now() const override { return std::chrono::time_point_cast<Duration>(std::chrono::system_clock::now()); }
};

class SteadyClock final : public Clock {
 public:
  Time now() const override { return steady_now(); }
};

Duration uptime() { return std::chrono::duration_cast<Duration>(std::chrono::steady_clock::now().time_since_epoch()); }

}  // namespace

Time read_steady_time() {
  static const Time origin = wall_clock().now() - uptime();
  return origin + uptime();
}

const Clock& wall_clock() {
  static const WallClock clock;
  return clock;
}

const Clock& steady_clock() {
  static const SteadyClock clock;
  return clock;
}

}  // namespace semel
