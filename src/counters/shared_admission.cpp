// An Admission whose limiters are on a shared store. The lines of waiters stay in this process.

#include <mutex>

#include "counters/part.hpp"

namespace semel {

Admission::Status Admission::ask_store() {
  auto& first = parts_.front();
  if (parts_.size() == 1 && first.max_wait == Duration::zero() && !first.has_own_clock) {
    if (const auto known = first.shared->recall(first.counter.tag, first.cost, first.now)) {
      first.decision = *known;
      return status_ = first.shadow ? Status::admitted : Status::refused;
    }
  }
  auto transaction = std::make_shared<counters::Transaction>();
  bool has_to_wait = false;
  {
    const counters::ShardLocks locks(parts_);
    for (auto& part : parts_) {
      part.behind = part.backlog(ticket_);
      if (!part.booking) {
        part.operation.amount = part.behind ? cost_to_judge(part.operation.limit, *part.behind) : part.cost;
      }
      has_to_wait = has_to_wait || part.behind || (part.booking && part.now < part.promised_at);
    }
  }
  // One who has to wait charges nothing, but still learns whether it can ever pass.
  transaction->operations.reserve(parts_.size());
  for (auto& part : parts_) {
    auto& operation = transaction->operations.emplace_back(std::move(part.operation));
    operation.op = part.shadow ? counters::Operation::Op::shadow : counters::Operation::Op::take;
    if (has_to_wait) operation.op = counters::Operation::Op::peek;
  }
  return submit(std::move(transaction));
}

Admission::Status Admission::submit(std::shared_ptr<counters::Transaction> transaction) {
  const auto& first = parts_.front();
  transaction_ = std::move(transaction);
  if (first.has_own_clock) transaction_->at = first.now;
  transaction_->done = [this](counters::Transaction& /*answered*/) {
    if (wake_) wake_();
  };
  first.shared->store().submit(transaction_);
  return decide_in_store();
}

Admission::Status Admission::decide_in_store() {
  using counters::Part;
  if (const std::lock_guard lock(transaction_->hand_over); transaction_->state == counters::Transaction::State::asked) {
    poll_after_ = wake_ ? std::chrono::seconds{1} : Duration{200};
    return status_;
  }
  const auto transaction = std::move(transaction_);
  if (auto& booked = transaction->operations.front(); booked.op == counters::Operation::Op::book) {
    auto& part = *std::ranges::find(parts_, booked.key, [](const Part& each) { return each.operation.key; });
    part.promised_at = transaction->failed ? Time::max() : part.clock->now() + booked.decision.retry_after;
    if (!transaction->failed) {
      part.operation.amount = 0;
      part.booking = std::move(booked);
    }
    return poll();
  }
  for (std::size_t i = 0; i < parts_.size(); ++i) parts_[i].operation = std::move(transaction->operations[i]);
  if (transaction->failed) return decide_locally(true);

  const Part* overtaken = nullptr;
  for (auto& part : parts_) {
    auto& decision = part.decision = part.operation.decision;
    if (!part.operation.charged || part.operation.limit.algorithm != Algorithm::concurrent) decision.lease = {};
    if (!part.has_own_clock && !part.books_ahead) part.shared->remember(part.counter.tag, part.operation, part.now);
    if (part.booking && part.now < part.promised_at) {
      decision.verdict = Verdict::refused;
      decision.retry_after = part.promised_at - part.now;
    } else if (part.books_ahead && !part.behind && decision.verdict == Verdict::refused) {
      const Time fits_at = part.clock->now() + decision.retry_after;
      if (part.now >= part.promised_at && fits_at <= part.deadline) overtaken = &part;
      part.promised_at = std::min(part.promised_at, fits_at);
    }
  }
  if (overtaken != nullptr) {
    auto booking = std::make_shared<counters::Transaction>();
    booking->operations.emplace_back(overtaken->operation).op = counters::Operation::Op::book;
    return submit(std::move(booking));
  }

  const auto status = conclude_in_turn();
  return status ? *status : ask_store();
}

std::optional<Admission::Status> Admission::conclude_in_turn() {
  const counters::ShardLocks locks(parts_);
  bool is_first_now = false;
  bool line_grew = false;
  for (auto& part : parts_) {
    if (!part.behind && !part.blocks()) continue;
    if (const auto backlog = part.backlog(ticket_)) {
      // The answer is about the line as it was, so that still counts if it has become shorter.
      const bool grew = !part.behind || backlog->cost > part.behind->cost;
      yield_to_waiters(part.decision, part.operation.amount, part.operation.limit, grew ? *backlog : *part.behind);
      if (grew && part.operation.limit.algorithm == Algorithm::sliding && part.max_wait > Duration::zero()) {
        line_grew = true;
      }
    } else if (part.behind) {
      // Whoever was ahead has left while the store was being asked, and so woke nobody.
      part.decision.verdict = Verdict::refused;
      part.decision.retry_after = {};
      is_first_now = true;
    }
  }
  // Requests that arrive together are all answered before any of them is in line. Only the store knows when a sliding
  // log has room for the longer line, so each asks once more, from its place if it may have one.
  if (line_grew && !std::exchange(asked_again_, true)) {
    keep_waiting();
    return std::nullopt;
  }
  const auto status = conclude(std::ranges::none_of(parts_, &counters::Part::blocks));
  if (is_first_now) poll_after_ = {};
  return status;
}

void Admission::cancel_bookings() {
  for (auto& part : parts_) {
    if (!part.booking) continue;
    part.booking->op = counters::Operation::Op::undo;
    part.shared->ask(std::move(*part.booking), part.has_own_clock ? std::optional(part.clock->now()) : std::nullopt);
  }
}

}  // namespace semel
