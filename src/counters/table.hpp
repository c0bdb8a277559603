#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string_view>

#include "counters/shard.hpp"
#include "semel/limiter.hpp"

namespace semel::counters {

struct Counter {
  Shard* shard = nullptr;
  Tag tag = 0;

  bool operator==(const Counter&) const = default;
};

/// The counters of one limit.
class Table {
 public:
  explicit Table(Algorithm algorithm) : algorithm_(algorithm) {}
  virtual ~Table() = default;

  Algorithm algorithm() const { return algorithm_; }
  /// How many requests stand in this table's lines.
  std::atomic<std::size_t>& waiters() { return waiters_; }

  // These lock by themselves.
  virtual Counter locate(std::string_view key) = 0;
  virtual Decision acquire(Counter counter, std::int64_t cost, Time now) = 0;
  /// At the time of steady_clock().
  virtual Decision acquire_now(std::string_view key, std::int64_t cost) = 0;
  /// Limiter::adjust or, with `lowers`, Limiter::lower_to. Gives what it charged.
  virtual std::int64_t adjust(Counter counter, std::int64_t amount, bool lowers, Time now) = 0;
  virtual void release(Counter counter, Lease lease) = 0;
  virtual bool renew(Counter counter, Lease& lease, Time now) = 0;
  virtual void set_limit(const Limit& limit, std::size_t max_memory, Time now) = 0;
  virtual MemoryUse memory_use(Time now) = 0;

  // These need the shard's lock, so that a caller can decide on several tables at once.

  virtual Decision judge(Counter counter, std::int64_t cost, Time now) = 0;
  /// The same for a request that stands behind the waiters with earlier tickets.
  virtual Decision judge_in_turn(Counter counter, std::int64_t cost, std::uint64_t ticket, Time now) = 0;
  /// Only after one of those has allowed it.
  virtual Decision charge(Counter counter, std::int64_t cost, Time now) = 0;

 private:
  Algorithm algorithm_;
  std::atomic<std::size_t> waiters_{0};
};

std::unique_ptr<Table> make_memory_table(const Limit& limit, const LimiterOptions& options);

inline void require_valid_cost(std::int64_t cost) {
  if (cost < 0) throw std::invalid_argument("semel: a cost cannot be negative");
}

}  // namespace semel::counters
