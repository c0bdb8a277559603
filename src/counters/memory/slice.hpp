#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <type_traits>
#include <vector>

#include "counters/memory/huge_page_allocator.hpp"
#include "counters/memory/shortage.hpp"
#include "counters/shard.hpp"
#include "rules/algorithms.hpp"

namespace semel::counters {

struct Shortages {
  /// A sliding log had to merge entries.
  Shortage coarse;
  /// A key had to use an overflow counter.
  Shortage full;
};

/// The counters of one shard, kept within its share of the memory. Everything needs the lock.
///
/// When memory runs short it drops the idle counters, then shortens the longest sliding logs, and only then puts new
/// keys on overflow counters. Each step can make a counter stricter, and none can make it looser.
template <class Rule>
class alignas(64) Slice : public Shard {
 public:
  using State = typename Rule::State;
  static constexpr bool has_leases = std::is_same_v<Rule, rules::Concurrent>;
  static constexpr bool has_logs = std::is_same_v<Rule, rules::Sliding>;

  Slice(const Limit& limit, std::size_t max_bytes, Shortages& shortages)
      : rule_(limit), capacity_(limit.capacity()), limit_(limit), shortages_(shortages) {
    set_max_bytes(max_bytes);
  }

  const Rule& rule() const { return rule_; }
  std::int64_t capacity() const { return capacity_; }
  const Limit& limit() const { return limit_; }
  std::size_t bytes() const { return own_bytes() + (overflow_.size() * overflow_counter_bytes); }

  State* own_counter(Tag tag) {
    const auto known = states_.find(tag);
    return known == states_.end() ? nullptr : &known->second;
  }

  /// What counts against a key: its own counter, else its overflow counter, else an unused one.
  const State& state_for(Tag tag) {
    if (const auto* own = own_counter(tag)) return *own;
    return overflow_.empty() ? unused_ : overflow_counter(tag);
  }

  std::int64_t used(const State& state, Time now) const { return rule_.used(state, std::max(now, state.last)); }

  /// Charges a key's own counter.
  void charge(State& state, std::int64_t cost, Time now) {
    accounted(state, [&] { record(state, cost, now, [&] { return may_grow(state, now); }); });
  }

  /// Charges a key that has no counter yet, and gives the one that it got.
  const State& charge_newcomer(Tag tag, std::int64_t cost, Time now) {
    // What the overflow counter holds may be this key's own, so getting a counter must not forgive it.
    const auto& before = state_for(tag);
    const auto inherited = used(before, now);
    const Time at = inherited > 0 ? std::max(now, before.last) : now;
    // A lease cannot be copied, since only one of the copies would be released.
    if ((!has_leases || inherited == 0) && make_room_for_key(now)) {
      auto& state = states_[tag];
      heap_bytes_ += heap_bytes(state);
      charge(state, inherited + cost, at);
      return state;
    }
    shortages_.full.note(now);
    if (overflow_.empty()) overflow_.resize(max_overflow_bytes_ / overflow_counter_bytes);
    auto& state = overflow_counter(tag);
    record(state, cost, now, [&] { return log_entries(state) < overflow_log_entries; });
    return state;
  }

  /// The lease that the latest charge made.
  Lease latest_lease(const State& state) const { return {state.last, leases_made_}; }

  /// Runs `edit` on the counter that a key is charged to, if there is one.
  void change(Tag tag, auto edit) {
    if (auto* own = own_counter(tag)) {
      accounted(*own, [&] { edit(*own); });
    } else if (!overflow_.empty()) {
      edit(overflow_counter(tag));
    }
  }

  void set_limit(const Limit& limit, std::size_t max_bytes, Time now) {
    const Rule rule(limit);
    const auto adopt = [&]([[maybe_unused]] State& state) {
      if constexpr (std::is_same_v<Rule, rules::Gcra>) rule.adopt(state, rule_, std::max(now, state.last));
      // A longer lease must not bring back one that has lapsed.
      if constexpr (has_leases) rule_.drop_expired(state, now);
    };
    if (std::is_same_v<Rule, rules::Gcra> || has_leases) {
      for (auto& entry : states_) accounted(entry.second, [&] { adopt(entry.second); });
      std::ranges::for_each(overflow_, adopt);
    }
    rule_ = rule;
    capacity_ = limit.capacity();
    limit_ = limit;
    set_max_bytes(max_bytes);
  }

 private:
  struct TagHash {
    using is_avalanching = void;
    std::size_t operator()(Tag tag) const { return tag; }
  };

  /// Enough for the smallest map, and a few overflow counters.
  static constexpr std::size_t min_bytes = 4'096;
  static constexpr std::size_t min_sweep_size = 256;
  /// When memory is short, idle counters are looked for no more often than this, so that a flood costs no scan a
  /// request.
  static constexpr Duration sweep_interval = std::chrono::milliseconds{250};
  /// New keys shorten no log below this, or a flood of them would make everyone's counter useless.
  static constexpr std::uint32_t protected_log_entries = 8;
  static constexpr std::uint32_t overflow_log_entries = 4;
  static constexpr std::size_t allocation_overhead = 16;
  static constexpr std::size_t lease_bytes = 64 + allocation_overhead;

  static constexpr std::size_t log_bytes(std::size_t entries) {
    return has_logs ? allocation_overhead + (entries * sizeof(rules::Sliding::Entry)) : 0;
  }
  static constexpr std::size_t overflow_counter_bytes =
      sizeof(State) + (has_leases ? lease_bytes : log_bytes(overflow_log_entries));

  static std::uint32_t log_entries(const State& state) {
    if constexpr (has_logs) return state.log.capacity();
    return 0;
  }

  static std::size_t heap_bytes(const State& state) {
    if constexpr (has_leases) return state.leases.size() * lease_bytes;
    return log_bytes(log_entries(state));
  }

  /// The map has a little over a byte of its own for each bucket.
  std::size_t map_bytes() const { return states_.bucket_count() * (sizeof(std::pair<Tag, State>) + 2); }
  std::size_t own_bytes() const { return map_bytes() + heap_bytes_; }
  bool fits(std::size_t more) const { return own_bytes() + more <= max_own_bytes_; }

  void set_max_bytes(std::size_t max_bytes) {
    max_bytes = std::max(max_bytes, min_bytes);
    max_overflow_bytes_ = max_bytes / 8;
    max_own_bytes_ = max_bytes - max_overflow_bytes_;
  }

  State& overflow_counter(Tag tag) { return overflow_[tag % overflow_.size()]; }

  /// Runs `edit` and accounts for what it allocated or freed.
  void accounted(State& state, auto edit) {
    const auto before = heap_bytes(state);
    edit();
    if (const auto after = heap_bytes(state); after != before) heap_bytes_ += after - before;
  }

  void record(State& state, std::int64_t cost, Time now, auto log_may_grow) {
    now = std::max(now, state.last);
    if constexpr (has_leases) {
      rule_.charge(state, cost, now, ++leases_made_);
    } else if constexpr (has_logs) {
      rule_.charge(state, cost, now, log_may_grow);
    } else {
      rule_.charge(state, cost, now);
    }
  }

  /// Whether a full log may double. Nothing here moves or drops `state`, which is not idle.
  [[gnu::noinline]] bool may_grow(const State& state, Time now) {
    const auto entries = 2 * log_entries(state);
    const auto more = log_bytes(entries) - heap_bytes(state);
    // Logs get longer than any before only with a quarter to spare, so that shortening them, a scan, stays rare.
    const auto is_roomy = [&] { return fits(more + (max_own_bytes_ / 4)); };
    if (!is_roomy()) sweep_if_due(now);
    if (is_roomy()) max_log_entries_ = std::max(max_log_entries_, entries);
    if (entries <= max_log_entries_ && shorten_logs_to_fit(more, entries, now)) return true;
    shortages_.coarse.note(now);
    return false;
  }

  bool make_room_for_key(Time now) {
    if (states_.size() >= sweep_at_size_) sweep(now);
    if (!fits(new_key_bytes())) sweep_if_due(now);
    if (states_.bucket_count() > sweep_at_size_ * 4) states_.rehash(sweep_at_size_);
    return shorten_logs_to_fit(new_key_bytes(), 0, now);
  }

  std::size_t new_key_bytes() const {
    // Erasing lowers the map's `max_load`. A map that reaches it when far from full is rebuilt at the same size.
    const bool doubles = states_.size() >= states_.max_load() && states_.size() >= states_.bucket_count() / 4 * 3;
    return (doubles ? map_bytes() : 0) + (has_leases ? lease_bytes : log_bytes(2));
  }

  /// Halves the longest logs until `more` bytes fit, but none to below `least_entries`.
  bool shorten_logs_to_fit(std::size_t more, std::uint32_t least_entries, Time now) {
    if constexpr (has_logs) {
      while (!fits(more) && max_log_entries_ > std::max(least_entries, protected_log_entries)) {
        max_log_entries_ /= 2;
        for (auto& entry : states_) {
          auto& state = entry.second;
          if (state.log.capacity() <= max_log_entries_) continue;
          if (state.log.size() > max_log_entries_) shortages_.coarse.note(now);
          accounted(state, [&] { rule_.shorten(state, max_log_entries_); });
        }
      }
    }
    return fits(more);
  }

  bool is_idle(const State& state, Time now) const {
    // This spares a scan from fetching every log.
    if constexpr (has_logs) return state.last <= now - limit_.window;
    return state.last <= now && rule_.used(state, now) == 0;
  }

  void sweep_if_due(Time now) {
    if (now - swept_at_ >= sweep_interval) sweep(now);
  }

  /// Drops the idle counters. Waiting for the map to double between sweeps keeps the cost constant for each new key.
  void sweep(Time now) {
    boost::unordered::erase_if(states_, [&](const auto& entry) {
      const bool idle = is_idle(entry.second, now);
      if (idle) heap_bytes_ -= heap_bytes(entry.second);
      return idle;
    });
    if (std::ranges::all_of(overflow_, [&](const State& state) { return is_idle(state, now); })) {
      overflow_ = std::vector<State>();
    }
    sweep_at_size_ = std::max(min_sweep_size, states_.size() * 2);
    swept_at_ = now;
  }

  boost::unordered_flat_map<Tag, State, TagHash, std::equal_to<>, HugePageAllocator<std::pair<const Tag, State>>>
      states_;
  Rule rule_;
  std::int64_t capacity_;
  std::uint64_t leases_made_ = 0;
  /// Of the logs and leases in `states_`.
  std::size_t heap_bytes_ = 0;

  Limit limit_;
  /// Empty until a key needs one. Its size picks each key's counter, so it changes only when all are idle.
  std::vector<State> overflow_;
  State unused_;
  std::size_t max_own_bytes_ = 0;
  std::size_t max_overflow_bytes_ = 0;
  std::uint32_t max_log_entries_ = protected_log_entries;
  std::size_t sweep_at_size_ = min_sweep_size;
  Time swept_at_ = rules::never_used;
  Shortages& shortages_;
};

}  // namespace semel::counters
