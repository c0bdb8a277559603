#define XXH_INLINE_ALL
#include <xxhash.h>

#include <array>
#include <bit>
#include <boost/unordered/unordered_flat_map.hpp>
#include <deque>
#include <mutex>
#include <type_traits>
#include <vector>

#include "base/digest.hpp"
#include "base/steady_now.hpp"
#include "counters/memory/huge_page_allocator.hpp"
#include "counters/table.hpp"
#include "rules/algorithms.hpp"

namespace semel::counters {
namespace {

/// Few, so that those of a large table are each several huge pages.
constexpr std::size_t max_shards = 8;
/// A small table is one shard, and so has one overflow counter.
constexpr std::size_t min_shard_bytes = std::size_t{1} << 20;
constexpr Tag overflow_tag = 0;
constexpr std::size_t min_sweep_size = 256;
/// A full table looks for idle counters no more often than this, so that a flood costs no scan a request.
constexpr Duration full_sweep_interval = std::chrono::milliseconds{250};

struct TagHash {
  using is_avalanching = void;
  std::size_t operator()(Tag tag) const { return tag; }
};

std::size_t heap_bytes(const auto& /*state*/) { return 0; }
std::size_t heap_bytes(const rules::Sliding::State& state) {
  return 16 + (state.log.capacity() * sizeof(rules::Sliding::Entry));
}
std::size_t heap_bytes(const rules::Concurrent::State& state) { return state.leases.size() * 64; }

void prefetch(const auto& /*state*/) {}
// Unless it is inlined first, GCC finds that it has no effect, and drops the call.
[[gnu::always_inline]] inline void prefetch(const rules::Sliding::State& state) {
  if (state.log.size() == 0) return;
  __builtin_prefetch(&state.log[0]);
  __builtin_prefetch(&state.log[3]);
  __builtin_prefetch(&state.log[state.log.size()], 1);
  // A busy key's log is too long for the cache, so this fetches the lines that its next decisions will reach.
  __builtin_prefetch(&state.log[7]);
  __builtin_prefetch(&state.log[state.log.size() + 4], 1);
}

/// Keys are not kept, only a hash under a secret: a long key costs no more than a short one, and nobody can choose a
/// key that shares another's counter.
template <class Rule>
class MemoryTable final : public Table {
  using State = typename Rule::State;
  static constexpr bool has_leases = std::is_same_v<Rule, rules::Concurrent>;
  /// A key's share of a map that has just doubled.
  static constexpr std::size_t slot_bytes = (sizeof(std::pair<Tag, State>) + 1) * 16 / 7;

  struct alignas(64) Slice : Shard {
    explicit Slice(const Limit& limit) : rule(limit), capacity(limit.capacity()) {}

    boost::unordered_flat_map<Tag, State, TagHash, std::equal_to<>, HugePageAllocator<std::pair<const Tag, State>>>
        states;
    Rule rule;
    std::int64_t capacity;
    State overflow;
    std::size_t sweep_at_size = min_sweep_size;
    Time swept_at = rules::never_used;
    std::uint64_t leases_made = 0;
  };

 public:
  MemoryTable(const Limit& limit, std::size_t max_memory) : Table(limit.algorithm), max_bytes_(max_memory) {
    fill_random(std::as_writable_bytes(std::span(secret_)));
    const auto count = std::bit_floor(std::clamp<std::size_t>(max_memory / min_shard_bytes, 1, max_shards));
    for (std::size_t i = 0; i < count; ++i) slices_.emplace_back(limit);
    for (std::size_t i = 0; i < max_shards; ++i) slice_for_[i] = &slices_[i % count];
  }

  Counter locate(std::string_view key) override {
    const auto hash = XXH3_128bits_withSecret(key.data(), key.size(), secret_.data(), secret_.size());
    return {slice_for_[hash.high64 % max_shards], hash.low64 == overflow_tag ? 1 : hash.low64};
  }

  Decision acquire(Counter counter, std::int64_t cost, Time now) override {
    return acquire_at(counter, cost, [now] { return now; });
  }

  [[gnu::flatten]] Decision acquire_now(std::string_view key, std::int64_t cost) override {
    return acquire_at(locate(key), cost, steady_now);
  }

  Counter resolve(Counter counter, Time now) override {
    auto& slice = slice_of(counter);
    if (slice.states.contains(counter.tag)) return counter;
    if (slice.states.size() >= slice.sweep_at_size) sweep(slice, now);
    if (!is_full()) return counter;
    if (now - slice.swept_at >= full_sweep_interval) sweep(slice, now);
    return is_full() ? Counter{counter.shard, overflow_tag} : counter;
  }

  Decision judge(Counter resolved, std::int64_t cost, Time now) override {
    const auto& slice = slice_of(resolved);
    const auto known = slice.states.find(resolved.tag);
    return rules::judge(slice.rule, slice.capacity, known == slice.states.end() ? slice.overflow : known->second, cost,
                        now);
  }

  Decision charge(Counter resolved, std::int64_t cost, Time now) override {
    auto& slice = slice_of(resolved);
    if (cost == 0) return judge(resolved, cost, now);
    if (resolved.tag == overflow_tag) return charge(slice, slice.overflow, cost, now);
    const auto [entry, is_new] = slice.states.try_emplace(resolved.tag);
    if (is_new) {
      bytes_ += slot_bytes + heap_bytes(entry->second);
      // What the overflow counter holds may be this key's own, so getting a counter must not forgive it.
      const auto inherited = slice.rule.used(slice.overflow, std::max(now, slice.overflow.last));
      if (inherited > 0 && !has_leases) record(slice, entry->second, inherited, std::max(now, slice.overflow.last));
    }
    return charge(slice, entry->second, cost, now);
  }

  std::int64_t adjust(Counter counter, std::int64_t amount, bool lowers, Time now) override {
    auto& slice = slice_of(counter);
    const std::lock_guard lock(slice);
    const auto resolved = resolve(counter, now);
    const auto known = slice.states.find(resolved.tag);
    auto& state = known == slice.states.end() ? slice.overflow : known->second;
    now = std::max(now, state.last);
    const auto used = slice.rule.used(state, now);
    auto most = rules::max_overdraft;
    if constexpr (std::is_same_v<Rule, rules::Gcra>) {
      most = slice.rule.most_used();
      if (!lowers && amount < 0 && known != slice.states.end()) {
        slice.rule.refund(state, std::min(-amount, used), now);
        slice.wake_first(counter.tag);
      }
    }
    const auto more = std::min(lowers ? slice.capacity - amount - used : amount, most - used);
    if (more > 0) (void)charge(resolved, more, now);
    return std::max<std::int64_t>(more, 0);
  }

  void release(Counter counter, Lease lease) override {
    if constexpr (has_leases) {
      auto& slice = slice_of(counter);
      const std::lock_guard lock(slice);
      auto& state = holder_of(counter, lease);
      change(state, [&] { Rule::release(state, lease); });
      slice.wake_first(counter.tag);
    }
  }

  bool renew(Counter counter, Lease& lease, Time now) override {
    if constexpr (has_leases) {
      auto& slice = slice_of(counter);
      const std::lock_guard lock(slice);
      auto& state = holder_of(counter, lease);
      now = std::max(now, state.last);
      if (!state.leases.contains(lease) || slice.rule.expired(lease, now)) return false;
      change(state, [&] { slice.rule.charge(state, Rule::release(state, lease), now, lease.serial); });
      lease.since = now;
    }
    return has_leases;
  }

  void set_limit(const Limit& limit, std::size_t max_memory, Time now) override {
    max_bytes_ = max_memory;
    const Rule rule(limit);
    for (auto& slice : slices_) {
      const std::lock_guard lock(slice);
      if constexpr (std::is_same_v<Rule, rules::Gcra>) {
        const auto adopt = [&](State& state) {
          if (state.debt > 0) rule.adopt(state, slice.rule, std::max(now, state.last));
        };
        for (auto& entry : slice.states) adopt(entry.second);
        adopt(slice.overflow);
      }
      slice.rule = rule;
      slice.capacity = limit.capacity();
    }
  }

 private:
  static Slice& slice_of(Counter counter) { return static_cast<Slice&>(*counter.shard); }

  Decision acquire_at(Counter counter, std::int64_t cost, auto read_time) {
    auto& slice = slice_of(counter);
    const std::lock_guard lock(slice);
    const auto known = slice.states.find(counter.tag);
    const bool behind_waiters = slice.has_waiter_before(counter.tag, no_ticket);
    if (known == slice.states.end() || behind_waiters)
      return acquire_slowly(counter, cost, read_time(), behind_waiters);
    // Reading the clock only now lets that overlap with the wait for memory.
    auto& state = known->second;
    prefetch(state);
    const Time now = read_time();
    const bool fits = cost <= slice.capacity - slice.rule.used(state, std::max(now, state.last));
    return fits ? charge(slice, state, cost, now) : rules::judge(slice.rule, slice.capacity, state, cost, now);
  }

  [[gnu::noinline]] Decision acquire_slowly(Counter counter, std::int64_t cost, Time now, bool behind_waiters) {
    const auto resolved = resolve(counter, now);
    auto decision = judge(resolved, cost, now);
    if (behind_waiters && cost > 0) yield_to_waiters(decision);
    return decision ? charge(resolved, cost, now) : decision;
  }

  static State& holder_of(Counter counter, Lease lease) {
    auto& slice = slice_of(counter);
    const auto known = slice.states.find(counter.tag);
    return known != slice.states.end() && known->second.leases.contains(lease) ? known->second : slice.overflow;
  }

  bool is_full() const { return bytes_.load(std::memory_order_relaxed) >= max_bytes_.load(std::memory_order_relaxed); }

  /// Runs `edit` and accounts for what it allocated or freed.
  void change(State& state, auto edit) {
    const auto before = heap_bytes(state);
    edit();
    if (const auto after = heap_bytes(state); after != before) bytes_ += after - before;
  }

  void record(Slice& slice, State& state, std::int64_t cost, Time now) {
    change(state, [&] {
      if constexpr (has_leases) {
        slice.rule.charge(state, cost, now, ++slice.leases_made);
      } else if constexpr (std::is_same_v<Rule, rules::Sliding>) {
        slice.rule.charge(state, cost, now, !state.log.full() || !is_full());
      } else {
        slice.rule.charge(state, cost, now);
      }
    });
  }

  Decision charge(Slice& slice, State& state, std::int64_t cost, Time now) {
    if (cost > 0) record(slice, state, cost, std::max(now, state.last));
    auto decision = rules::judge(slice.rule, slice.capacity, state, 0, now);
    if (has_leases && cost > 0) decision.lease = {state.last, slice.leases_made};
    return decision;
  }

  /// Drops the idle counters. Waiting for the shard to double between sweeps keeps the cost constant for each new key.
  void sweep(Slice& slice, Time now) {
    std::size_t freed = 0;
    boost::unordered::erase_if(slice.states, [&](const auto& entry) {
      const State& state = entry.second;
      const bool idle = state.last <= now && slice.rule.used(state, now) == 0;
      if (idle) freed += slot_bytes + heap_bytes(state);
      return idle;
    });
    bytes_ -= freed;
    slice.sweep_at_size = std::max(min_sweep_size, slice.states.size() * 2);
    slice.swept_at = now;
    if (slice.states.bucket_count() > slice.sweep_at_size * 4) slice.states.rehash(slice.sweep_at_size);
  }

  std::array<unsigned char, XXH3_SECRET_DEFAULT_SIZE> secret_{};
  std::array<Slice*, max_shards> slice_for_{};
  std::deque<Slice> slices_;
  std::atomic<std::size_t> max_bytes_;
  alignas(64) std::atomic<std::size_t> bytes_{0};
};

}  // namespace

std::unique_ptr<Table> make_memory_table(const Limit& limit, std::size_t max_memory) {
  switch (limit.algorithm) {
    case Algorithm::sliding: return std::make_unique<MemoryTable<rules::Sliding>>(limit, max_memory);
    case Algorithm::fixed: return std::make_unique<MemoryTable<rules::Fixed>>(limit, max_memory);
    case Algorithm::gcra: return std::make_unique<MemoryTable<rules::Gcra>>(limit, max_memory);
    case Algorithm::concurrent: return std::make_unique<MemoryTable<rules::Concurrent>>(limit, max_memory);
  }
  throw std::invalid_argument("semel: unknown algorithm");
}

}  // namespace semel::counters
