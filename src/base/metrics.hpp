#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "semel/clock.hpp"

namespace semel::metrics {

enum class Kind : std::uint8_t { counter, gauge, histogram };

/// Define each once, for the life of the program.
struct Family {
  std::string_view name;
  Kind kind;
  std::string_view help;
};

/// Their values have to come from the settings or the code, never from a request, so that there are few.
using Labels = std::vector<std::pair<std::string, std::string>>;

/// In microseconds.
inline constexpr std::array<std::int64_t, 14> bucket_bounds{500,       1'000,      2'500,      5'000,      10'000,
                                                            25'000,    50'000,     100'000,    250'000,    1'000'000,
                                                            2'500'000, 10'000'000, 30'000'000, 120'000'000};

/// Any thread may call, and none waits.
struct Series {
  void add(std::int64_t amount = 1) { value.fetch_add(amount, std::memory_order_relaxed); }
  void observe(Duration time) {
    add(time.count());
    buckets[std::ranges::lower_bound(bucket_bounds, time.count()) - bucket_bounds.begin()].fetch_add(
        1, std::memory_order_relaxed);
  }

  /// For a histogram, the sum.
  std::atomic<std::int64_t> value{0};
  std::array<std::atomic<std::int64_t>, bucket_bounds.size() + 1> buckets{};
};

struct Registry {
  std::mutex mutex;
  std::map<const Family*, std::map<Labels, Series>> families;
};
/// Never destroyed, since the thread of a log that has stalled can outlive main.
inline Registry& registry() {
  static auto& only = *new Registry;
  return only;
}

/// It takes a lock, so keep what it gives, which lasts as long as the program.
inline Series& series(const Family& family, Labels labels = {}) {
  const std::lock_guard lock(registry().mutex);
  return registry().families[&family][std::move(labels)];
}

}  // namespace semel::metrics
