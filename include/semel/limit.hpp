#pragma once

#include <compare>
#include <cstdint>
#include <string_view>

#include "semel/clock.hpp"
#include "semel/result.hpp"

namespace semel {

enum class Algorithm : std::uint8_t { sliding, fixed, gcra, concurrent };

/// How much one key may use.
struct Limit {
  static constexpr std::int64_t max_quota = 1'000'000'000'000;
  static constexpr Duration max_window = std::chrono::days{366};

  Algorithm algorithm = Algorithm::sliding;
  std::int64_t quota = 0;
  /// For `concurrent`, how long a lease lasts unless it is renewed.
  Duration window{};
  /// For `gcra`, the most that can be used at once; 0 means `quota`.
  std::int64_t burst = 0;

  /// An exact log: no stretch of time as long as `window` ever holds more than `quota`.
  static Limit sliding(std::int64_t quota, Duration window) { return {Algorithm::sliding, quota, window}; }
  /// Counts in windows that start at multiples of `window` since the epoch.
  static Limit fixed(std::int64_t quota, Duration window) { return {Algorithm::fixed, quota, window}; }
  /// Refills continuously, at `quota` every `window`.
  static Limit gcra(std::int64_t quota, Duration window, std::int64_t burst = 0) {
    return {Algorithm::gcra, quota, window, burst};
  }
  /// At most `slots` held at once.
  static Limit concurrent(std::int64_t slots, Duration lease = max_window) {
    return {Algorithm::concurrent, slots, lease};
  }

  /// Reads a rate such as "100/min", "3/60s" or "5,000 per day".
  static Result<Limit> parse(std::string_view rate, Algorithm algorithm = Algorithm::sliding);

  /// Says what is wrong with the numbers, if anything is. A `shared` store takes a little less.
  Result<> validate(bool shared = false) const;

  /// The largest cost that can ever pass.
  std::int64_t capacity() const { return algorithm == Algorithm::gcra && burst > 0 && quota > 0 ? burst : quota; }

  bool operator==(const Limit&) const = default;
};

enum class Verdict : std::uint8_t {
  allowed,
  refused,
  /// The cost is above the limit's capacity, so waiting cannot help.
  never_fits,
  /// The store has failed, and this limit denies then.
  unavailable,
};

/// Names the slots that one admission holds under a `concurrent` limit.
struct Lease {
  Time since;
  std::uint64_t serial = 0;
  /// Set only by a shared store.
  std::int64_t shared_slots = 0;

  auto operator<=>(const Lease&) const = default;
};

struct [[nodiscard]] Decision {
  Verdict verdict = Verdict::allowed;
  /// The store has failed, so `on_store_failure` decided.
  bool without_store = false;
  /// What the key has left after this decision.
  std::int64_t remaining = 0;
  /// The time of the decision. The two durations count from it.
  Time at;
  /// After a refusal, the shortest wait after which the same cost passes, if nothing is admitted meanwhile but those
  /// who already wait.
  Duration retry_after{};
  /// How long until `remaining` next grows; zero when nothing is used.
  Duration reset_after{};
  /// Set when a `concurrent` limit admits.
  Lease lease;

  explicit operator bool() const { return verdict == Verdict::allowed; }
};

}  // namespace semel
