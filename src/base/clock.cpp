#include "semel/clock.hpp"

namespace semel {
namespace {

class WallClock final : public Clock {
 public:
  Time now() const override { return std::chrono::time_point_cast<Duration>(std::chrono::system_clock::now()); }
};

class SteadyClock final : public Clock {
 public:
  Time now() const override { return origin_ + uptime(); }

 private:
  static Duration uptime() {
    return std::chrono::duration_cast<Duration>(std::chrono::steady_clock::now().time_since_epoch());
  }

  Time origin_ = wall_clock().now() - uptime();
};

}  // namespace

const Clock& wall_clock() {
  static const WallClock clock;
  return clock;
}

const Clock& steady_clock() {
  static const SteadyClock clock;
  return clock;
}

}  // namespace semel
