#include "semel/batcher.hpp"

#include <algorithm>
#include <deque>
#include <mutex>

#include "base/await_answer.hpp"
#include "base/worker.hpp"
#include "ledger/checks.hpp"

namespace semel {
namespace {

using Action = ledger::StockOrder::Action;

constexpr std::size_t max_batch_lines = 2'048;
/// An order whose item another transaction has locked goes into this many batches before it fails.
constexpr int max_conflicts = 10;

}  // namespace

class Batcher::Queue {
 public:
  struct Call {
    ledger::StockOrder order;
    Done<Hold> done;
    /// In place of the two above.
    std::function<void(Ledger&)> work;
    int conflicts = 0;
  };

  explicit Queue(Ledger ledger) : ledger_(std::move(ledger)), worker_(start_thread([this] { return step(); })) {}

  void order(ledger::StockOrder order, Done<Hold> done) {
    Call call{std::move(order), std::move(done)};
    auto accepted = guarded([&] { ledger::check_order(call.order); });
    if (accepted) accepted = push(call);
    if (!accepted) call.done(accepted.error());
  }

  /// Takes the call only if there is room.
  Result<> push(Call& call) {
    {
      const std::lock_guard lock(mutex_);
      if (waiting_.size() >= max_queued) return Error{"too many calls are waiting for the ledger"};
      waiting_.push_back(std::move(call));
    }
    worker_->wake();
    return {};
  }

 private:
  Duration step() {
    std::vector<Call> calls = take_next();
    if (calls.empty()) return Worker::until_woken;
    if (calls.front().work) {
      calls.front().work(ledger_);
      ledger_.session().rollback();
    } else {
      commit(calls);
      const std::lock_guard lock(mutex_);
      std::ranges::move(calls, std::back_inserter(waiting_));
    }
    return Duration::zero();
  }

  /// One piece of work, or a batch of orders.
  std::vector<Call> take_next() {
    const std::lock_guard lock(mutex_);
    std::vector<Call> calls;
    for (std::size_t lines = 0; !waiting_.empty() && lines < max_batch_lines; waiting_.pop_front()) {
      if (!calls.empty() && (calls.front().work || waiting_.front().work)) break;
      lines += std::max<std::size_t>(1, waiting_.front().order.lines.size());
      calls.push_back(std::move(waiting_.front()));
    }
    return calls;
  }

  /// Leaves in `calls` those to try again.
  void commit(std::vector<Call>& calls) {
    std::vector<ledger::StockOrder> orders;
    orders.reserve(calls.size());
    for (auto& call : calls) orders.push_back(std::move(call.order));
    const auto outcomes = guarded([&] { return ledger_.session().stock->apply_all(orders); });
    std::vector<Call> again;
    for (std::size_t i = 0; i < calls.size(); ++i) {
      auto outcome = outcomes ? outcomes->at(i) : outcomes.error();
      if (outcome || outcome.error().kind != Error::Kind::conflict || ++calls[i].conflicts == max_conflicts) {
        calls[i].done(std::move(outcome));
      } else {
        again.emplace_back(std::move(calls[i])).order = std::move(orders[i]);
      }
    }
    calls = std::move(again);
  }

  Ledger ledger_;
  std::mutex mutex_;
  std::deque<Call> waiting_;
  std::unique_ptr<Worker> worker_;
};

Batcher::Batcher(Ledger ledger) : queue_(std::make_unique<Queue>(std::move(ledger))) {}
Batcher::~Batcher() = default;

void Batcher::stock_take(std::string_view sku, std::int64_t quantity, Done<bool> done) {
  queue_->order({.lines = {{std::string(sku), quantity}}}, [done = std::move(done)](const Result<Hold>& outcome) {
    done(outcome ? Result<bool>(*outcome == Hold::confirmed) : outcome.error());
  });
}

void Batcher::stock_hold(std::string_view hold_id, std::vector<StockLine> lines, Duration ttl, Done<Hold> done) {
  queue_->order({Action::hold, std::string(hold_id), std::move(lines), ttl}, std::move(done));
}

void Batcher::stock_confirm(std::string_view hold_id, Done<Hold> done) {
  queue_->order({Action::confirm, std::string(hold_id)}, std::move(done));
}

void Batcher::stock_release(std::string_view hold_id, Done<Hold> done) {
  queue_->order({Action::release, std::string(hold_id)}, std::move(done));
}

Result<> Batcher::run(std::function<void(Ledger&)> work) {
  if (!work) return Error{"there is no work to run", Error::Kind::invalid};
  Queue::Call call{.work = std::move(work)};
  return queue_->push(call);
}

Result<bool> Batcher::stock_take(std::string_view sku, std::int64_t quantity) {
  return await_answer<Result<bool>>([&](Done<bool> done) { stock_take(sku, quantity, std::move(done)); });
}

Result<Hold> Batcher::stock_hold(std::string_view hold_id, std::vector<StockLine> lines, Duration ttl) {
  return await_answer<Result<Hold>>(
      [&](Done<Hold> done) { stock_hold(hold_id, std::move(lines), ttl, std::move(done)); });
}

Result<Hold> Batcher::stock_confirm(std::string_view hold_id) {
  return await_answer<Result<Hold>>([&](Done<Hold> done) { stock_confirm(hold_id, std::move(done)); });
}

Result<Hold> Batcher::stock_release(std::string_view hold_id) {
  return await_answer<Result<Hold>>([&](Done<Hold> done) { stock_release(hold_id, std::move(done)); });
}

}  // namespace semel
