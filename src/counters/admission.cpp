#include <algorithm>
#include <boost/container/static_vector.hpp>
#include <condition_variable>
#include <mutex>
#include <span>

#include "counters/table.hpp"
#include "semel/limiter.hpp"

namespace semel {

struct counters::Part {
  Table* table = nullptr;
  const Clock* clock = nullptr;
  Counter counter;
  std::int64_t cost = 0;
  Duration max_wait{};
  bool shadow = false;

  Time now;
  Time deadline;
  Counter resolved;
  Decision decision;
  bool in_line = false;

  bool blocks() const { return !shadow && !decision; }
};

namespace {

using counters::Part;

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

void leave_line(Part& part, std::uint64_t ticket) {
  if (!std::exchange(part.in_line, false)) return;
  part.counter.shard->leave(part.counter.tag, ticket);
  --part.table->waiters();
}

bool can_wait_for(const Part& part) {
  if (part.decision.verdict == Verdict::never_fits || part.now >= part.deadline) return false;
  if (!part.in_line && part.table->waiters() >= Admission::max_waiters) return false;
  // Slots can be released at any moment; a rate's quota comes back at a known time.
  return part.table->algorithm() == Algorithm::concurrent || part.now + part.decision.retry_after <= part.deadline;
}

}  // namespace

Admission::Admission() : ticket_(counters::no_ticket) {}

Admission::Admission(std::initializer_list<Charge> charges) : Admission() {
  parts_.reserve(charges.size());
  for (const auto& charge : charges) add(charge);
}

// NOLINTNEXTLINE(bugprone-exception-escape): `add` keeps the shards within what ShardLocks can hold.
Admission::~Admission() {
  if (status_ == Status::admitted) {
    for (const auto& part : parts_) {
      if (part.decision.lease.serial != 0) part.table->release(part.counter, part.decision.lease);
    }
  } else if (status_ == Status::waiting && ticket_ != counters::no_ticket) {
    const ShardLocks locks(parts_);
    leave_lines();
  }
}

void Admission::add(const Charge& charge) {
  counters::require_valid_cost(charge.cost);
  if (parts_.size() == max_charges) throw std::invalid_argument("semel: too many charges in one admission");
  if (status_ != Status::waiting || ticket_ != counters::no_ticket) {
    throw std::invalid_argument("semel: a charge cannot be added after the first poll");
  }
  auto& table = *charge.limiter.table_;
  parts_.push_back({.table = &table,
                    .clock = charge.limiter.clock_,
                    .counter = table.locate(charge.key),
                    .cost = std::min(charge.cost, Limit::max_quota + 1),
                    .max_wait = std::clamp(charge.max_wait, Duration::zero(), Limit::max_window),
                    .shadow = charge.shadow});
}

const Decision& Admission::decision(std::size_t index) const { return parts_.at(index).decision; }

Admission::Status Admission::poll() {
  if (status_ != Status::waiting) return status_;
  for (const Part* previous = nullptr; auto& part : parts_) {
    part.now = previous != nullptr && previous->clock == part.clock ? previous->now : part.clock->now();
    if (ticket_ == counters::no_ticket) part.deadline = part.now + part.max_wait;
    previous = &part;
  }

  const ShardLocks locks(parts_);
  if (judge()) {
    for (auto& part : parts_) {
      if (part.decision) part.decision = part.table->charge(part.resolved, part.cost, part.now);
    }
    status_ = Status::admitted;
  } else if (keep_waiting()) {
    return status_;
  } else {
    status_ = Status::refused;
  }
  leave_lines();
  return status_;
}

bool Admission::judge() {
  for (auto& part : parts_) {
    part.resolved = part.table->resolve(part.counter, part.now);
    // Charges that meet on one counter have to fit together.
    auto cost = part.cost;
    for (const auto& earlier : std::span(parts_.data(), &part)) {
      if (earlier.resolved == part.resolved && earlier.decision) cost += earlier.cost;
    }
    part.decision = part.table->judge(part.resolved, cost, part.now);
    if (part.cost > 0 && part.counter.shard->has_waiter_before(part.counter.tag, ticket_)) {
      counters::yield_to_waiters(part.decision);
    }
  }
  return std::ranges::none_of(parts_, &Part::blocks);
}

bool Admission::keep_waiting() {
  if (std::ranges::any_of(parts_, [](const Part& part) { return part.blocks() && !can_wait_for(part); })) return false;

  static std::atomic<std::uint64_t> tickets{0};
  if (ticket_ == counters::no_ticket) ticket_ = ++tickets;
  // It stands only in the lines that hold it up, so as not to hold up others on a counter that has room.
  for (auto& part : parts_) {
    if (!part.blocks()) leave_line(part, ticket_);
  }
  poll_after_ = Duration::max();
  for (auto& part : parts_) {
    if (!part.blocks()) continue;
    part.counter.shard->join(part.counter.tag, ticket_, wake_);
    if (!std::exchange(part.in_line, true)) ++part.table->waiters();
    poll_after_ = std::min(poll_after_, part.deadline - part.now);
    // One who is not first is woken when the one ahead leaves.
    if (!part.counter.shard->has_waiter_before(part.counter.tag, ticket_)) {
      poll_after_ = std::min(poll_after_, part.decision.retry_after);
    }
  }
  return true;
}

void Admission::leave_lines() {
  for (auto& part : parts_) leave_line(part, ticket_);
}

bool Admission::wait() {
  struct Bell {
    std::mutex mutex;
    std::condition_variable rung;
    bool pending = false;
  };
  if (poll() != Status::waiting) return status_ == Status::admitted;

  const auto bell = std::make_shared<Bell>();
  {
    const ShardLocks locks(parts_);
    wake_ = [bell] {
      const std::lock_guard lock(bell->mutex);
      bell->pending = true;
      bell->rung.notify_one();
    };
  }
  while (poll() == Status::waiting) {
    std::unique_lock lock(bell->mutex);
    bell->rung.wait_for(lock, poll_after_, [&] { return std::exchange(bell->pending, false); });
  }
  return status_ == Status::admitted;
}

}  // namespace semel
