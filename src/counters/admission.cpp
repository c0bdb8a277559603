#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <span>

#include "counters/part.hpp"
#include "semel/limiter.hpp"

namespace semel {

namespace {

using counters::Operation;
using counters::Part;
using counters::ShardLocks;
using counters::Transaction;

/// Nothing tells this process of a slot or a refund that another gives back, so a waiter asks the store again.
constexpr Duration shared_slot_poll = std::chrono::milliseconds{10};
constexpr Duration shared_rate_poll = std::chrono::milliseconds{100};

void leave_line(Part& part, std::uint64_t ticket) {
  if (!std::exchange(part.in_line, false)) return;
  part.counter.shard->leave(part.counter.tag, ticket);
  --part.table->waiters();
}

/// The last places are kept for short lines: each may take a tenth of what is left.
bool has_place_for(const Part& part) {
  const auto taken = std::min(part.table->waiters().load(), Admission::max_waiters);
  return taken < Admission::max_waiters_for_key ||
         part.counter.shard->line_length(part.counter.tag) * 10 < Admission::max_waiters - taken;
}

bool can_wait_for(const Part& part) {
  if (part.decision.verdict != Verdict::refused || part.now >= part.deadline) return false;
  if (!part.in_line && !has_place_for(part)) return false;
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
      const auto& lease = part.decision.lease;
      if (lease.serial != 0 && lease.shared_slots == 0) part.table->release(part.counter, lease);
      if (lease.shared_slots == 0) continue;
      part.shared->ask({Operation::Op::undo, part.operation.limit, part.operation.key, part.cost, part.decision},
                       part.has_own_clock ? std::optional(part.clock->now()) : std::nullopt);
    }
  }
  if (transaction_) {
    const std::lock_guard lock(transaction_->hand_over);
    if (std::exchange(transaction_->state, Transaction::State::abandoned) == Transaction::State::answered) {
      parts_.front().shared->store().give_back(*transaction_);
    }
  }
  if (status_ != Status::admitted && ticket_ != counters::no_ticket) cancel_bookings();
  if (status_ == Status::waiting && ticket_ != counters::no_ticket) {
    const ShardLocks locks(parts_);
    leave_lines();
  }
}

void Admission::add(const Charge& charge) {
  counters::require_valid_cost(charge.cost);
  if (parts_.size() == max_charges) throw std::invalid_argument("semel: too many charges in one admission");
  if (polled_) {
    throw std::invalid_argument("semel: a charge cannot be added after the first poll");
  }
  auto* shared = charge.limiter.shared_.get();
  const auto store_of = [](const counters::SharedLimit* limit) { return limit != nullptr ? &limit->store() : nullptr; };
  if (!parts_.empty() && store_of(shared) != store_of(parts_.front().shared)) {
    throw std::invalid_argument("semel: the limiters of one admission have to be on one store");
  }
  auto& table = *charge.limiter.table_;
  parts_.push_back(
      {.table = &table,
       .clock = charge.limiter.clock_,
       .counter = table.locate(charge.key),
       .cost = std::min(charge.cost, Limit::max_quota + 1),
       .least_cost = std::clamp<std::int64_t>(charge.least_cost, 0, std::min(charge.cost, Limit::max_quota)),
       .max_wait = std::clamp(charge.max_wait, Duration::zero(), Limit::max_window),
       .shadow = charge.shadow,
       .shared = shared,
       .has_own_clock = charge.limiter.forward_clock_ != nullptr,
       .books_ahead = charge.books_ahead && table.algorithm() == Algorithm::gcra});
  if (shared == nullptr) return;
  parts_.back().operation =
      shared->operation(charge.shadow ? Operation::Op::shadow : Operation::Op::take, charge.key, parts_.back().cost);
}

std::size_t Admission::size() const { return parts_.size(); }

const Decision& Admission::decision(std::size_t index) const { return parts_.at(index).decision; }

Admission::Status Admission::poll() {
  if (status_ != Status::waiting) return status_;
  if (transaction_) return decide_in_store();
  for (const Part* previous = nullptr; auto& part : parts_) {
    part.now = previous != nullptr && previous->clock == part.clock ? previous->now : part.clock->now();
    if (!polled_) part.deadline = part.now + part.max_wait;
    previous = &part;
  }
  polled_ = true;
  return !parts_.empty() && parts_.front().shared != nullptr ? ask_store() : decide_locally(false);
}

Admission::Status Admission::decide_locally(bool store_failed) {
  const ShardLocks locks(parts_);
  const bool admitted = judge(store_failed);
  for (auto& part : parts_) {
    if (admitted && part.decision && !part.decision.without_store) {
      part.decision = part.table->charge(part.counter, part.cost, part.now);
    }
    part.decision.without_store = store_failed;
  }
  return conclude(admitted);
}

Admission::Status Admission::conclude(bool admitted) {
  if (!admitted && keep_waiting()) return status_;
  leave_lines();
  return status_ = admitted ? Status::admitted : Status::refused;
}

bool Admission::judge(bool store_failed) {
  for (auto& part : parts_) {
    if (store_failed && part.shared->on_failure() != OnStoreFailure::local) {
      part.decision = part.shared->decide_blindly(part.now);
      continue;
    }
    // Charges that meet on one counter have to fit together.
    auto cost = part.cost;
    for (const auto& earlier : std::span(parts_.data(), &part)) {
      if (earlier.counter == part.counter && earlier.decision) cost += earlier.cost;
    }
    part.decision = part.cost > 0 ? part.table->judge_in_turn(part.counter, cost, ticket_, part.now)
                                  : part.table->judge(part.counter, cost, part.now);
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
    // A booking has been charged already.
    part.counter.shard->join(part.counter.tag, ticket_, part.booking ? 0 : part.least_cost, wake_);
    if (!std::exchange(part.in_line, true)) ++part.table->waiters();
    poll_after_ = std::min(poll_after_, part.deadline - part.now);
    // One who is not first is woken when the one ahead leaves.
    if (!part.counter.shard->has_waiter_before(part.counter.tag, ticket_)) {
      poll_after_ = std::min(poll_after_, part.decision.retry_after);
      const bool slots = part.table->algorithm() == Algorithm::concurrent;
      if (part.shared != nullptr) poll_after_ = std::min(poll_after_, slots ? shared_slot_poll : shared_rate_poll);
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
    const auto answering = transaction_ ? std::unique_lock(transaction_->hand_over) : std::unique_lock<std::mutex>();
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
