#include "semel/batcher.hpp"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "base/await_answer.hpp"
#include "ledger/checks.hpp"

namespace semel {
namespace {

using Action = ledger::StockOrder::Action;

constexpr std::size_t max_batch_lines = 2'048;
/// An order whose item another transaction has locked goes into this many batches before it fails.
constexpr int max_conflicts = 10;

}  // namespace

class Batcher::Worker {
 public:
  struct Call {
    ledger::StockOrder order;
    Done<Hold> done;
    /// In place of the two above.
    std::function<void(Ledger&)> work;
    int conflicts = 0;
  };

  explicit Worker(Ledger ledger)
      : ledger_(std::move(ledger)), thread_([this](const std::stop_token& stop) { run(stop); }) {}

  void order(ledger::StockOrder order, Done<Hold> done) {
    Call call{std::move(order), std::move(done)};
    auto accepted = ledger::guarded([&] { ledger::check_order(call.order); });
    if (accepted) accepted = push(call);
    if (!accepted) call.done(accepted.error());
  }

  /// Takes the call only if there is room.
  Result<> push(Call& call) {
    {
      const std::lock_guard lock(mutex_);
      if (queue_.size() >= max_queued) return Error{"too many calls are waiting for the ledger"};
      queue_.push_back(std::move(call));
    }
    arrived_.notify_one();
    return {};
  }

 private:
  void run(const std::stop_token& stop) {
    for (std::unique_lock lock(mutex_); arrived_.wait(lock, stop, [&] { return !queue_.empty(); });) {
      std::vector<Call> calls = take_next();
      lock.unlock();
      if (calls.front().work) {
        calls.front().work(ledger_);
        ledger_.session().rollback();
        calls.clear();
      } else {
        commit(calls);
      }
      lock.lock();
      std::ranges::move(calls, std::back_inserter(queue_));
    }
  }

  /// One piece of work, or a batch of orders.
  std::vector<Call> take_next() {
    std::vector<Call> calls;
    for (std::size_t lines = 0; !queue_.empty() && lines < max_batch_lines; queue_.pop_front()) {
      if (!calls.empty() && (calls.front().work || queue_.front().work)) break;
      lines += std::max<std::size_t>(1, queue_.front().order.lines.size());
      calls.push_back(std::move(queue_.front()));
    }
    return calls;
  }

  /// Leaves in `calls` those to try again.
  void commit(std::vector<Call>& calls) {
    std::vector<ledger::StockOrder> orders;
    orders.reserve(calls.size());
    for (auto& call : calls) orders.push_back(std::move(call.order));
    const auto outcomes = ledger::guarded([&] { return ledger_.session().stock->apply_all(orders); });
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
  std::condition_variable_any arrived_;
  std::deque<Call> queue_;
  std::jthread thread_;
};

Batcher::Batcher(Ledger ledger) : worker_(std::make_unique<Worker>(std::move(ledger))) {}
Batcher::~Batcher() = default;

void Batcher::stock_take(std::string_view sku, std::int64_t quantity, Done<bool> done) {
  worker_->order({.lines = {{std::string(sku), quantity}}}, [done = std::move(done)](const Result<Hold>& outcome) {
    done(outcome ? Result<bool>(*outcome == Hold::confirmed) : outcome.error());
  });
}

void Batcher::stock_hold(std::string_view hold_id, std::vector<StockLine> lines, Duration ttl, Done<Hold> done) {
  worker_->order({Action::hold, std::string(hold_id), std::move(lines), ttl}, std::move(done));
}

void Batcher::stock_confirm(std::string_view hold_id, Done<Hold> done) {
  worker_->order({Action::confirm, std::string(hold_id)}, std::move(done));
}

void Batcher::stock_release(std::string_view hold_id, Done<Hold> done) {
  worker_->order({Action::release, std::string(hold_id)}, std::move(done));
}

Result<> Batcher::run(std::function<void(Ledger&)> work) {
  if (!work) return Error{"there is no work to run", Error::Kind::invalid};
  Worker::Call call{.work = std::move(work)};
  return worker_->push(call);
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
