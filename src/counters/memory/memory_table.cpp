#define XXH_INLINE_ALL
#include <xxhash.h>

#include <array>
#include <bit>
#include <deque>
#include <mutex>
#include <type_traits>

#include "base/digest.hpp"
#include "base/steady_now.hpp"
#include "base/text.hpp"
#include "counters/memory/slice.hpp"
#include "counters/table.hpp"
#include "rules/algorithms.hpp"

namespace semel::counters {
namespace {

/// Few, so that those of a large table are each several huge pages.
constexpr std::size_t max_shards = 8;
/// Each shard has an equal share of the memory, so a small table is not divided.
constexpr std::size_t min_shard_bytes = std::size_t{1} << 20;

Shortages shortages_of(const std::string& name) {
  const auto limit = name.empty() ? "a limit" : concat("limit \"", name, "\"");
  return {Shortage(concat(limit,
                          " is short of memory, so some admissions count for longer than its period; raise "
                          "max_memory, or use gcra")),
          Shortage(concat(limit,
                          " is full, so new keys share overflow counters and may be refused early; raise "
                          "max_memory"))};
}

/// Keys are not kept, only a hash under a secret: a long key costs no more than a short one, and nobody can choose a
/// key that shares another's counter.
template <class Rule>
class MemoryTable final : public Table {
  using State = typename Rule::State;
  static constexpr bool has_leases = Slice<Rule>::has_leases;

 public:
  MemoryTable(const Limit& limit, const LimiterOptions& options)
      : Table(limit.algorithm), shortages_(shortages_of(options.name)) {
    fill_random(std::as_writable_bytes(std::span(secret_)));
    const auto count = std::bit_floor(std::clamp<std::size_t>(options.max_memory / min_shard_bytes, 1, max_shards));
    for (std::size_t i = 0; i < count; ++i) slices_.emplace_back(limit, options.max_memory / count, shortages_);
    for (std::size_t i = 0; i < max_shards; ++i) slice_for_[i] = &slices_[i % count];
  }

  Counter locate(std::string_view key) override {
    const auto hash = XXH3_128bits_withSecret(key.data(), key.size(), secret_.data(), secret_.size());
    return {slice_for_[hash.high64 % max_shards], hash.low64};
  }

  Decision acquire(Counter counter, std::int64_t cost, Time now) override {
    return acquire_at(counter, cost, [now] { return now; });
  }

  [[gnu::flatten]] Decision acquire_now(std::string_view key, std::int64_t cost) override {
    return acquire_at(locate(key), cost, steady_now);
  }

  Decision judge(Counter counter, std::int64_t cost, Time now) override {
    auto& slice = slice_of(counter);
    const auto decision = rules::judge(slice.rule(), slice.capacity(), slice.state_for(counter.tag), cost, now);
    if (decision.verdict == Verdict::refused && slice.own_counter(counter.tag) == nullptr) shortages_.full.note(now);
    return decision;
  }

  Decision judge_in_turn(Counter counter, std::int64_t cost, std::uint64_t ticket, Time now) override {
    const auto& slice = slice_of(counter);
    const auto backlog = slice.backlog(counter.tag, ticket, cost);
    if (!backlog || cost > slice.capacity()) return judge(counter, cost, now);
    const auto judged_cost = cost_to_judge(slice.limit(), *backlog);
    auto decision = judge(counter, judged_cost, now);
    yield_to_waiters(decision, judged_cost, slice.limit(), *backlog);
    return decision;
  }

  Decision charge(Counter counter, std::int64_t cost, Time now) override {
    if (cost == 0) return judge(counter, cost, now);
    auto& slice = slice_of(counter);
    if (auto* own = slice.own_counter(counter.tag)) return charge(slice, *own, cost, now);
    return admission(slice, slice.charge_newcomer(counter.tag, cost, now), cost, now);
  }

  std::int64_t adjust(Counter counter, std::int64_t amount, bool lowers, Time now) override {
    auto& slice = slice_of(counter);
    const std::lock_guard lock(slice);
    const auto used = slice.used(slice.state_for(counter.tag), now);
    auto most = rules::max_overdraft;
    if constexpr (std::is_same_v<Rule, rules::Gcra>) {
      most = slice.rule().most_used();
      // An overflow counter gives nothing back, since what it holds by now may be another key's.
      if (auto* own = slice.own_counter(counter.tag); own != nullptr && !lowers && amount < 0) {
        slice.rule().refund(*own, std::min(-amount, used), std::max(now, own->last));
        slice.wake_first(counter.tag);
      }
    }
    const auto more = std::min(lowers ? slice.capacity() - amount - used : amount, most - used);
    if (more > 0) (void)charge(counter, more, now);
    return std::max<std::int64_t>(more, 0);
  }

  void release(Counter counter, Lease lease) override {
    if constexpr (has_leases) {
      auto& slice = slice_of(counter);
      const std::lock_guard lock(slice);
      slice.change(counter.tag, [&](State& state) { Rule::release(state, lease); });
      slice.wake_first(counter.tag);
    }
  }

  bool renew(Counter counter, Lease& lease, Time now) override {
    if constexpr (has_leases) {
      auto& slice = slice_of(counter);
      const std::lock_guard lock(slice);
      const auto& holder = slice.state_for(counter.tag);
      now = std::max(now, holder.last);
      if (!holder.leases.contains(lease) || slice.rule().expired(lease, now)) return false;
      slice.change(counter.tag,
                   [&](State& state) { slice.rule().charge(state, Rule::release(state, lease), now, lease.serial); });
      lease.since = now;
    }
    return has_leases;
  }

  void set_limit(const Limit& limit, std::size_t max_memory, Time now) override {
    for (auto& slice : slices_) {
      const std::lock_guard lock(slice);
      slice.set_limit(limit, max_memory / slices_.size(), now);
    }
  }

  MemoryUse memory_use(Time now) override {
    MemoryUse use{.coarse = shortages_.coarse.is_recent(now), .full = shortages_.full.is_recent(now)};
    for (auto& slice : slices_) {
      const std::lock_guard lock(slice);
      use.bytes += slice.bytes();
    }
    return use;
  }

 private:
  static Slice<Rule>& slice_of(Counter counter) { return static_cast<Slice<Rule>&>(*counter.shard); }

  Decision acquire_at(Counter counter, std::int64_t cost, auto read_time) {
    auto& slice = slice_of(counter);
    const std::lock_guard lock(slice);
    auto* state = slice.own_counter(counter.tag);
    if (state == nullptr || slice.has_waiter_before(counter.tag, no_ticket)) {
      return acquire_slowly(counter, cost, read_time());
    }
    // Reading the clock only now lets that overlap with the wait for memory.
    const Time now = read_time();
    if constexpr (Slice<Rule>::has_logs) {
      if (auto admitted = slice.rule().admit_quickly(*state, slice.capacity(), cost, now)) return *admitted;
    }
    const bool fits = cost <= slice.capacity() - slice.used(*state, now);
    return fits ? charge(slice, *state, cost, now) : rules::judge(slice.rule(), slice.capacity(), *state, cost, now);
  }

  [[gnu::noinline]] Decision acquire_slowly(Counter counter, std::int64_t cost, Time now) {
    const auto decision = judge_in_turn(counter, cost, no_ticket, now);
    return decision ? charge(counter, cost, now) : decision;
  }

  static Decision charge(Slice<Rule>& slice, State& own, std::int64_t cost, Time now) {
    if (cost > 0) slice.charge(own, cost, now);
    return admission(slice, own, cost, now);
  }

  /// The decision on a charge that has just been made.
  static Decision admission(const Slice<Rule>& slice, const State& state, std::int64_t cost, Time now) {
    auto decision = rules::judge(slice.rule(), slice.capacity(), state, 0, now);
    if (has_leases && cost > 0) decision.lease = slice.latest_lease(state);
    return decision;
  }

  std::array<unsigned char, XXH3_SECRET_DEFAULT_SIZE> secret_{};
  std::array<Slice<Rule>*, max_shards> slice_for_{};
  alignas(64) Shortages shortages_;
  std::deque<Slice<Rule>> slices_;
};

}  // namespace

std::unique_ptr<Table> make_memory_table(const Limit& limit, const LimiterOptions& options) {
  switch (limit.algorithm) {
    case Algorithm::sliding: return std::make_unique<MemoryTable<rules::Sliding>>(limit, options);
    case Algorithm::fixed: return std::make_unique<MemoryTable<rules::Fixed>>(limit, options);
    case Algorithm::gcra: return std::make_unique<MemoryTable<rules::Gcra>>(limit, options);
    case Algorithm::concurrent: return std::make_unique<MemoryTable<rules::Concurrent>>(limit, options);
  }
  throw std::invalid_argument("semel: unknown algorithm");
}

}  // namespace semel::counters
