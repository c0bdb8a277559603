#pragma once

// The four limit algorithms. Each has a State, whose `last` is the time of its latest admission, and answers, for a
// `now` that is not before `last`:
//   used(state, now)            how many units count against the key
//   falls_to(state, level, now) when that drops to `level`, given that it is above it
//   charge(state, cost, now)    the state after an admission
// `judge`, at the end, turns those into a Decision.

#include <algorithm>
#include <boost/circular_buffer.hpp>
#include <cstdint>
#include <map>
#include <numeric>

#include "semel/limit.hpp"

namespace semel::rules {

/// Before any real time, and far enough from the type's edge for differences to fit.
inline constexpr Time never_used{Duration::min() / 4};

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

  bool is_exact() const { return capacity_ <= max_debt / unit_; }

  std::int64_t used(const State& state, Time now) const { return ceil_divide(debt(state, now), unit_); }
  Time falls_to(const State& state, std::int64_t level, Time now) const {
    return now + Duration{ceil_divide(debt(state, now) - (level * unit_), drain_)};
  }
  void charge(State& state, std::int64_t cost, Time now) const { state = {now, debt(state, now) + (cost * unit_)}; }

  /// Restates a debt that was counted under another rate.
  void adopt(State& state, const Gcra& old, Time now) const {
    state = {now, std::min(old.used(state, now), capacity_) * unit_};
  }

 private:
  static constexpr std::int64_t max_debt = std::int64_t{1} << 61;

  static std::int64_t ceil_divide(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }

  std::int64_t debt(const State& state, Time now) const {
    std::int64_t drained = 0;
    if (__builtin_mul_overflow((now - state.last).count(), drain_, &drained)) return 0;
    return std::max<std::int64_t>(0, state.debt - drained);
  }

  std::int64_t unit_;
  std::int64_t drain_;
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
    boost::circular_buffer<Entry> log;
  };

  explicit Sliding(const Limit& limit) : window_(limit.window) {}

  std::int64_t used(const State& state, Time now) const {
    const auto oldest = first_live(state, now);
    return oldest == state.log.size() ? 0 : used_from(state, state.log[oldest]);
  }

  Time falls_to(const State& state, std::int64_t level, Time now) const {
    const auto kept =
        search(state, first_live(state, now) + 1, [&](const Entry& e) { return used_from(state, e) > level; });
    return state.log[kept - 1].at + window_;
  }

  /// Without `may_grow`, a full log moves its newest entry up to `now` instead: stricter, never looser.
  void charge(State& state, std::int64_t cost, Time now, bool may_grow = true) const {
    auto& log = state.log;
    log.erase_begin(first_live(state, now));
    if (!log.empty() && (state.last == now || (log.full() && !may_grow))) {
      log.back().at = now;
    } else {
      if (log.full() || log.size() < log.capacity() / 8) log.set_capacity(std::max<std::size_t>(2, log.size() * 2));
      log.push_back({now, state.total});
    }
    state.total += static_cast<std::uint64_t>(cost);
    state.last = now;
  }

 private:
  static std::int64_t used_from(const State& state, const Entry& entry) {
    return static_cast<std::int64_t>(state.total - entry.total_before);
  }

  /// The first index from `from` whose entry is not `passed`. It is nearly always `from` or the next.
  static std::size_t search(const State& state, std::size_t from, auto passed) {
    for (const auto near_end = from + 3; from < near_end; ++from) {
      if (from == state.log.size() || !passed(state.log[from])) return from;
    }
    return std::partition_point(state.log.begin() + static_cast<std::ptrdiff_t>(from), state.log.end(), passed) -
           state.log.begin();
  }

  std::size_t first_live(const State& state, Time now) const {
    if (state.last + window_ <= now) return state.log.size();
    return search(state, 0, [&](const Entry& entry) { return entry.at + window_ <= now; });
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
    while (!state.leases.empty() && expired(state.leases.begin()->first, now))
      release(state, state.leases.begin()->first);
    state.leases.emplace_hint(state.leases.end(), Lease{now, serial}, cost);
    state.held += cost;
    state.last = now;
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
