#pragma once

// The four limit algorithms. Each has a State, whose `last` is the time of its latest admission, and answers, for a
// `now` that is not before `last`:
//   used(state, now)            how many units count against the key
//   falls_to(state, level, now) when that drops to `level`, given that it is above it
//   charge(state, cost, now)    the state after an admission
// `judge`, at the end, turns those into a Decision.

#include <algorithm>
#include <cstdint>
#include <map>
#include <numeric>
#include <optional>
#include <ranges>

#include "rules/ring.hpp"
#include "semel/limit.hpp"

namespace semel::rules {

/// Before any real time, and far enough from the type's edge for differences to fit.
inline constexpr Time never_used{Duration::min() / 4};

/// The most that charges which are forced can add up to, and the largest debt that a shared store takes. Its script
/// counts in doubles.
inline constexpr std::int64_t max_overdraft = std::int64_t{1} << 48;
inline constexpr std::int64_t max_shared_debt = std::int64_t{1} << 52;

/// Divides by multiplying. The processor's own divisions took a third of a decision's time.
class Divisor {
 public:
  explicit Divisor(std::int64_t value) : value_(value), inverse_(UINT64_MAX / static_cast<std::uint64_t>(value)) {}

  std::int64_t value() const { return value_; }
  /// For a number that is not negative.
  std::int64_t rounding_up(std::int64_t number) const {
    const auto raised = number + value_ - 1;
    // Below 2^63 the estimate is right, or one too small.
    const auto estimate = static_cast<std::int64_t>((static_cast<__uint128_t>(raised) * inverse_) >> 64);
    return estimate + (raised - (estimate * value_) >= value_ ? 1 : 0);
  }

 private:
  std::int64_t value_;
  std::uint64_t inverse_;
};

class Fixed {
 public:
  struct State {
    Time last = never_used;
    std::int64_t count = 0;
  };

  explicit Fixed(const Limit& limit) : window_(limit.window) {}

  std::int64_t used(const State& state, Time now) const { return state.last >= start(now) ? state.count : 0; }
  Time falls_to(const State& /*state*/, std::int64_t /*level*/, Time now) const { return start(now) + window_; }
  void charge(State& state, std::int64_t cost, Time now) const { state = {now, used(state, now) + cost}; }

 private:
  Time start(Time now) const {
    const auto into = now.time_since_epoch() % window_;
    return now - (into < Duration::zero() ? into + window_ : into);
  }

  Duration window_;
};

/// Held as a debt that drains, in fractions of a unit fine enough for every microsecond to drain a whole number of
/// them.
class Gcra {
 public:
  struct State {
    Time last = never_used;
    std::int64_t debt = 0;
  };

  explicit Gcra(const Limit& limit)
      : unit_(limit.window.count() / std::gcd(limit.quota, limit.window.count())),
        drain_(std::max<std::int64_t>(1, limit.quota / std::gcd(limit.quota, limit.window.count()))),
        capacity_(limit.capacity()) {}

  bool is_exact(bool shared) const { return capacity_ <= (shared ? max_shared_debt : max_debt) / unit_.value(); }
  std::int64_t unit() const { return unit_.value(); }
  std::int64_t drain() const { return drain_.value(); }
  std::int64_t most_used() const { return std::max(capacity_, max_shared_debt / unit_.value()); }

  std::int64_t used(const State& state, Time now) const { return unit_.rounding_up(debt(state, now)); }
  Time falls_to(const State& state, std::int64_t level, Time now) const {
    return now + Duration{drain_.rounding_up(debt(state, now) - (level * unit_.value()))};
  }
  void charge(State& state, std::int64_t cost, Time now) const {
    state = {now, debt(state, now) + (cost * unit_.value())};
  }

  void refund(State& state, std::int64_t units, Time now) const {
    state = {now, std::max<std::int64_t>(0, debt(state, now) - (units * unit_.value()))};
  }

  /// Restates a debt that was counted under the old rule, if that had another rate.
  void adopt(State& state, const Gcra& old, Time now) const {
    if (state.debt == 0 || (old.unit() == unit() && old.drain() == drain())) return;
    state = {now, std::min(old.used(state, now), capacity_) * unit_.value()};
  }

 private:
  static constexpr std::int64_t max_debt = std::int64_t{1} << 61;

  std::int64_t debt(const State& state, Time now) const {
    std::int64_t drained = 0;
    if (__builtin_mul_overflow((now - state.last).count(), drain_.value(), &drained)) return 0;
    return std::max<std::int64_t>(0, state.debt - drained);
  }

  Divisor unit_;
  Divisor drain_;
  std::int64_t capacity_;
};

class Sliding {
 public:
  struct Entry {
    Time at;
    /// All that the key was charged before this entry. Differences are right even after it wraps.
    std::uint64_t total_before = 0;
  };
  struct State {
    Time last = never_used;
    std::uint64_t total = 0;
    /// A copy of the log's first entry. While that one counts, a decision need not fetch the log from memory.
    Entry oldest{never_used};
    Ring<Entry> log;
  };

  explicit Sliding(const Limit& limit) : window_(limit.window) {}

  std::int64_t used(const State& state, Time now) const {
    if (!has_expired(state.oldest, now)) return used_from(state, state.oldest);
    const auto oldest = first_live(state, now);
    return oldest == state.log.size() ? 0 : used_from(state, state.log[oldest]);
  }

  Time falls_to(const State& state, std::int64_t level, Time now) const {
    // Every entry holds a unit or more, so for one unit the oldest is enough.
    if (!has_expired(state.oldest, now) && used_from(state, state.oldest) <= level + 1) {
      return state.oldest.at + window_;
    }
    auto last_to_go = first_live(state, now);
    if (used_from(state, state.log[last_to_go]) > level + 1) {
      last_to_go = search(state, last_to_go, [&](const Entry& entry) { return used_from(state, entry) > level; }) - 1;
    }
    return state.log[last_to_go].at + window_;
  }

  /// The usual admission, with one look at the log: one that fits, and whose entry does too. Otherwise it changes
  /// nothing, and `judge` and `charge` have to decide.
  std::optional<Decision> admit_quickly(State& state, std::int64_t capacity, std::int64_t cost, Time now) const {
    auto& log = state.log;
    const auto expired = first_live(state, now);
    const auto live = log.size() - expired;
    if (cost == 0 || now <= state.last || live == 0 || live == log.capacity() || is_oversized(log, live)) {
      return std::nullopt;
    }
    const Entry oldest = expired == 0 ? state.oldest : log[expired];
    const auto remaining = capacity - used_from(state, oldest) - cost;
    if (remaining < 0) return std::nullopt;

    log.drop_front(expired);
    log.push_back({now, state.total});
    state.oldest = oldest;
    state.total += static_cast<std::uint64_t>(cost);
    state.last = now;
    // A busy key's log is too long for the cache, so this fetches the line that its next entries will reach.
    __builtin_prefetch(&log[log.size() + 3], 1);
    return Decision{.remaining = remaining, .at = now, .reset_after = oldest.at + window_ - now};
  }

  /// A full log doubles if `may_grow()` says so, and otherwise merges entries.
  void charge(State& state, std::int64_t cost, Time now, auto may_grow) const {
    auto& log = state.log;
    log.drop_front(first_live(state, now));
    bool joins_newest = log.size() > 0 && state.last == now;
    if (log.full() && log.size() > 0 && !joins_newest && (log.size() == max_entries || !may_grow())) [[unlikely]] {
      merge(log, log.capacity() / 2);
      // Only a log of two can still be full, and then its newest entry is in the same part of the window as `now`.
      joins_newest = log.full();
    }
    if (joins_newest) {
      log[log.size() - 1].at = now;
    } else {
      if (log.full() || is_oversized(log, log.size())) log.fit(std::max(2U, log.size() * 2));
      log.push_back({now, state.total});
    }
    state.oldest = log[0];
    state.total += static_cast<std::uint64_t>(cost);
    state.last = now;
  }

  /// Leaves the log with room for only `entries`, a power of two, merging some if it has more.
  void shorten(State& state, std::uint32_t entries) const {
    // The window may have become shorter since the last charge.
    state.log.drop_front(first_live(state, state.last));
    if (state.log.size() > entries) merge(state.log, entries / 2);
    state.log.fit(entries);
    if (state.log.size() > 0) state.oldest = state.log[0];
  }

 private:
  static constexpr std::uint32_t max_entries = 1U << 31;

  /// Cuts time into `parts` to a window, and moves each entry up to the latest in its part: stricter, never looser.
  /// Finer parts lie within coarser ones, so however often this runs, no entry leaves its coarsest part.
  [[gnu::noinline]] void merge(Ring<Entry>& log, std::uint32_t parts) const {
    const auto part_of = [&](const Entry& entry) {
      return static_cast<__int128_t>(entry.at.time_since_epoch().count()) * parts / window_.count();
    };
    auto kept = log.size() - 1;
    for (auto i = kept; i > 0; --i) {
      const Entry earlier = log[i - 1];
      if (part_of(earlier) == part_of(log[kept])) {
        log[kept].total_before = earlier.total_before;
      } else {
        log[--kept] = earlier;
      }
    }
    log.drop_front(kept);
  }

  static std::int64_t used_from(const State& state, const Entry& entry) {
    return static_cast<std::int64_t>(state.total - entry.total_before);
  }

  /// The first index from `from` whose entry is not `passed`.
  static std::uint32_t search(const State& state, std::uint32_t from, auto passed) {
    const auto indexes = std::views::iota(from, state.log.size());
    const auto found = std::ranges::partition_point(indexes, [&](std::uint32_t i) { return passed(state.log[i]); });
    return from + static_cast<std::uint32_t>(found - indexes.begin());
  }

  static bool is_oversized(const Ring<Entry>& log, std::uint32_t entries) { return entries < log.capacity() / 16; }

  bool has_expired(const Entry& entry, Time now) const { return entry.at <= now - window_; }

  std::uint32_t first_live(const State& state, Time now) const {
    const auto expired = [&](const Entry& entry) { return has_expired(entry, now); };
    if (!expired(state.oldest)) return 0;
    if (expired({state.last})) return state.log.size();
    // Mostly a few have expired, in no pattern that a branch could predict. The last entry is live, which ends the
    // count before any stale one.
    constexpr std::uint32_t few = 5;
    std::uint32_t count = 1;
    std::uint32_t all_so_far = 1;
#pragma GCC unroll few
    for (std::uint32_t i = 1; i < few; ++i) {
      all_so_far &= static_cast<std::uint32_t>(expired(state.log[i]));
      count += all_so_far;
    }
    return count == few ? search(state, count, expired) : count;
  }

  Duration window_;
};

class Concurrent {
 public:
  struct State {
    Time last = never_used;
    std::int64_t held = 0;
    /// The slots of each lease, oldest first.
    std::map<Lease, std::int64_t> leases;
  };

  explicit Concurrent(const Limit& limit) : lease_time_(limit.window) {}

  std::int64_t used(const State& state, Time now) const {
    auto held = state.held;
    for (auto it = state.leases.begin(); it != state.leases.end() && expired(it->first, now); ++it) held -= it->second;
    return held;
  }

  Time falls_to(const State& state, std::int64_t level, Time /*now*/) const {
    auto it = state.leases.begin();
    for (auto held = state.held - it->second; held > level; held -= it->second) ++it;
    return it->first.since + lease_time_;
  }

  void charge(State& state, std::int64_t cost, Time now, std::uint64_t serial) const {
    drop_expired(state, now);
    state.leases.emplace_hint(state.leases.end(), Lease{now, serial}, cost);
    state.held += cost;
    state.last = now;
  }

  void drop_expired(State& state, Time now) const {
    while (!state.leases.empty() && expired(state.leases.begin()->first, now)) {
      release(state, state.leases.begin()->first);
    }
  }

  /// Returns how many slots the lease had.
  static std::int64_t release(State& state, Lease lease) {
    const auto node = state.leases.extract(lease);
    if (!node) return 0;
    state.held -= node.mapped();
    return node.mapped();
  }

  bool expired(Lease lease, Time now) const { return lease.since + lease_time_ <= now; }

 private:
  Duration lease_time_;
};

/// Whether `cost` fits, with the key's standing before any charge.
template <class Rule>
Decision judge(const Rule& rule, std::int64_t capacity, const typename Rule::State& state, std::int64_t cost, Time at) {
  const Time now = std::max(at, state.last);
  const auto used = rule.used(state, now);
  Decision decision{.remaining = std::max<std::int64_t>(0, capacity - used), .at = at};
  if (used > 0 && capacity > 0) decision.reset_after = rule.falls_to(state, std::min(used, capacity) - 1, now) - at;
  if (cost <= decision.remaining) return decision;
  if (cost > capacity) {
    decision.verdict = Verdict::never_fits;
  } else {
    decision.verdict = Verdict::refused;
    const bool next_unit_is_enough = cost == decision.remaining + 1;
    decision.retry_after = next_unit_is_enough ? decision.reset_after : rule.falls_to(state, capacity - cost, now) - at;
  }
  return decision;
}

}  // namespace semel::rules
