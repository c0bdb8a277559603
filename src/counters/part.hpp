#pragma once

#include <algorithm>
#include <boost/container/static_vector.hpp>
#include <span>

#include "counters/shared_limit.hpp"

namespace semel::counters {

/// One charge of an Admission.
struct Part {
  Table* table = nullptr;
  const Clock* clock = nullptr;
  Counter counter;
  std::int64_t cost = 0;
  std::int64_t least_cost = 0;
  Duration max_wait{};
  bool shadow = false;
  /// These three are for a shared store.
  SharedLimit* shared = nullptr;
  bool has_own_clock = false;
  Operation operation;

  Time now;
  Time deadline;
  Decision decision;
  bool in_line = false;
  /// Set if others were in line before it when the store was asked.
  std::optional<Backlog> behind;

  bool books_ahead = false;
  /// When the store last said that it would fit, while it was first in line.
  Time promised_at = Time::max();
  /// Its cost has been charged, and is earned at `promised_at`.
  std::optional<Operation> booking;

  /// For a shared store, and with the shard's lock. One who has booked is past the line.
  std::optional<Backlog> backlog(std::uint64_t ticket) const {
    if (shadow || booking || cost > operation.limit.capacity()) return std::nullopt;
    return counter.shard->backlog(counter.tag, ticket, cost);
  }

  bool blocks() const { return !shadow && !decision; }
};

/// Holds the shards of all the parts. Every holder locks in the order of their addresses.
class ShardLocks {
 public:
  explicit ShardLocks(std::span<const Part> parts) {
    for (const auto& part : parts) {
      auto* shard = part.counter.shard;
      const auto place = std::ranges::lower_bound(shards_, shard);
      if (place == shards_.end() || *place != shard) shards_.insert(place, shard);
    }
    for (auto* shard : shards_) shard->lock();
  }
  ~ShardLocks() {
    for (auto* shard : shards_) shard->unlock();
  }
  ShardLocks(const ShardLocks&) = delete;
  ShardLocks& operator=(const ShardLocks&) = delete;

 private:
  boost::container::static_vector<counters::Shard*, Admission::max_charges> shards_;
};

}  // namespace semel::counters
