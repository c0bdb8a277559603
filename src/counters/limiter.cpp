#include "semel/limiter.hpp"

#include <mutex>
#include <stdexcept>

#include "base/await_answer.hpp"
#include "counters/shared_limit.hpp"
#include "rules/algorithms.hpp"

namespace semel {
namespace {

/// Follows another clock forward and skips its steps back. Holding still until it caught up would lock callers out.
class ForwardClock final : public Clock {
 public:
  explicit ForwardClock(const Clock& source) : source_(source) {}

  Time now() const override {
    const std::lock_guard lock(mutex_);
    const Time reading = source_.now();
    if (reading < last_reading_) skipped_ += last_reading_ - reading;
    last_reading_ = reading;
    return reading + skipped_;
  }

 private:
  const Clock& source_;
  mutable std::mutex mutex_;
  mutable Time last_reading_ = Time::min();
  mutable Duration skipped_{};
};

using Op = counters::Operation::Op;

Limit validated(const Limit& limit, bool shared) {
  if (const auto valid = limit.validate(shared); !valid) throw std::invalid_argument("semel: " + valid.error().message);
  return limit;
}

std::int64_t bounded(std::int64_t amount) { return std::clamp(amount, -rules::max_overdraft, rules::max_overdraft); }

std::optional<counters::Backlog> backlog_of(counters::Counter counter, const counters::Operation& operation) {
  if (operation.amount > operation.limit.capacity()) return std::nullopt;
  const std::lock_guard lock(*counter.shard);
  return counter.shard->backlog(counter.tag, counters::no_ticket, operation.amount);
}

void acquire_shared(counters::SharedLimit* shared, counters::Table* table, std::string_view key, std::int64_t cost,
                    std::optional<Time> at, std::function<void(const Decision&)> done) {
  const auto counter = table->locate(key);
  const Time asked_at = steady_clock().now();
  if (const auto known = at ? std::nullopt : shared->recall(counter.tag, cost, asked_at)) {
    done(*known);
    return;
  }
  auto asked = shared->operation(Op::take, key, std::min(cost, Limit::max_quota + 1));
  if (const auto backlog = backlog_of(counter, asked)) {
    asked.op = Op::peek;
    asked.amount = cost_to_judge(asked.limit, *backlog);
    shared->ask(
        std::move(asked), at, [backlog, asked_at, done = std::move(done)](const counters::Transaction& transaction) {
          const auto& operation = transaction.operations.front();
          auto decision = transaction.failed ? Decision{.without_store = true, .at = transaction.at.value_or(asked_at)}
                                             : operation.decision;
          yield_to_waiters(decision, operation.amount, operation.limit, *backlog);
          done(decision);
        });
    return;
  }
  const auto answer = [&limit = *shared, &local = *table, counter, asked_at,
                       done = std::move(done)](const counters::Transaction& transaction) {
    const auto& operation = transaction.operations.front();
    const Time now = transaction.at.value_or(asked_at);
    auto decision = operation.decision;
    if (!transaction.failed) {
      if (!transaction.at) limit.remember(counter.tag, operation, asked_at);
      if (operation.limit.algorithm != Algorithm::concurrent) decision.lease = {};
    } else if (limit.on_failure() != OnStoreFailure::local) {
      decision = limit.decide_blindly(now);
    } else {
      decision = local.acquire(counter, operation.amount, now);
      decision.without_store = true;
    }
    done(decision);
  };
  shared->ask(std::move(asked), at, answer);
}

/// In memory, steady_clock() is what the limiter would use anyway, and quicker without a wrapper.
bool has_own_clock(const LimiterOptions& options) {
  return options.clock != nullptr && (options.store || options.clock != &steady_clock());
}

}  // namespace

Limiter::Limiter(const Limit& limit, const LimiterOptions& options)
    : forward_clock_(has_own_clock(options) ? std::make_unique<ForwardClock>(*options.clock) : nullptr),
      clock_(forward_clock_ ? forward_clock_.get() : &steady_clock()),
      table_(counters::make_memory_table(validated(limit, options.store != nullptr), options)),
      shared_(options.store ? std::make_unique<counters::SharedLimit>(limit, options) : nullptr) {}

Limiter::~Limiter() {
  if (shared_) shared_->await_answers();
}

std::optional<Time> Limiter::own_time() const { return forward_clock_ ? std::optional(clock_->now()) : std::nullopt; }

Decision Limiter::acquire(std::string_view key, std::int64_t cost) {
  counters::require_valid_cost(cost);
  if (shared_) [[unlikely]] {
    return await_answer<Decision>([&](auto done) { acquire(key, cost, std::move(done)); });
  }
  return forward_clock_ ? table_->acquire(table_->locate(key), cost, clock_->now()) : table_->acquire_now(key, cost);
}

Decision Limiter::acquire(std::string_view key, Time now, std::int64_t cost) {
  counters::require_valid_cost(cost);
  if (!shared_) return table_->acquire(table_->locate(key), cost, now);
  return await_answer<Decision>(
      [&](auto done) { acquire_shared(shared_.get(), table_.get(), key, cost, now, std::move(done)); });
}

void Limiter::acquire(std::string_view key, std::int64_t cost, std::function<void(const Decision&)> done) {
  counters::require_valid_cost(cost);
  if (shared_) {
    acquire_shared(shared_.get(), table_.get(), key, cost, own_time(), std::move(done));
  } else {
    done(acquire(key, cost));
  }
}

void Limiter::adjust(std::string_view key, std::int64_t amount) {
  if (amount < 0 && table_->algorithm() != Algorithm::gcra) {
    throw std::invalid_argument("semel: only gcra gives a charge back");
  }
  if (amount != 0) correct(key, amount, false, {});
}

void Limiter::lower_to(std::string_view key, std::int64_t remaining, std::function<void(std::int64_t)> done) {
  correct(key, remaining, true, std::move(done));
}

void Limiter::correct(std::string_view key, std::int64_t amount, bool lowers, std::function<void(std::int64_t)> done) {
  if (table_->algorithm() == Algorithm::concurrent) throw std::invalid_argument("semel: only a rate can be corrected");
  const auto locally = [&table = *table_, counter = table_->locate(key), amount = bounded(amount), lowers,
                        now = clock_->now()] { return table.adjust(counter, amount, lowers, now); };
  if (!shared_) {
    const auto charged = locally();
    if (done) done(charged);
    return;
  }
  shared_->ask(shared_->operation(lowers ? Op::lower : Op::adjust, key, bounded(amount)), own_time(),
               [locally, done = std::move(done)](const counters::Transaction& transaction) {
                 const auto charged =
                     transaction.failed ? locally() : transaction.operations.front().decision.remaining;
                 if (done) done(charged);
               });
}

std::int64_t Limiter::remaining(std::string_view key) const { return peek(key, own_time()); }
std::int64_t Limiter::remaining(std::string_view key, Time now) const { return peek(key, now); }

std::int64_t Limiter::peek(std::string_view key, std::optional<Time> at) const {
  if (shared_) {
    if (const auto decision = shared_->await(shared_->operation(Op::peek, key, 0), at)) return decision->remaining;
    if (shared_->on_failure() != OnStoreFailure::local) return shared_->decide_blindly({}).remaining;
  }
  const Time now = at ? *at : clock_->now();
  const auto counter = table_->locate(key);
  const std::lock_guard lock(*counter.shard);
  return table_->judge(counter, 0, now).remaining;
}

void Limiter::release(std::string_view key, Lease lease) {
  if (!shared_ || lease.shared_slots == 0) {
    table_->release(table_->locate(key), lease);
    return;
  }
  auto operation = shared_->operation(Op::undo, key, lease.shared_slots);
  operation.decision.lease = lease;
  shared_->ask(std::move(operation), own_time());
}

bool Limiter::renew(std::string_view key, Lease& lease) {
  if (!shared_ || lease.shared_slots == 0) return table_->renew(table_->locate(key), lease, clock_->now());
  auto operation = shared_->operation(Op::renew, key, lease.shared_slots);
  operation.decision.lease = lease;
  const auto decision = shared_->await(std::move(operation), own_time());
  if (decision && *decision) lease = decision->lease;
  return decision && *decision;
}

MemoryUse Limiter::memory_use() const { return table_->memory_use(clock_->now()); }

void Limiter::set_limit(const Limit& limit, const LimiterOptions& options) {
  if (limit.algorithm != table_->algorithm()) throw std::invalid_argument("semel: a limiter keeps its algorithm");
  table_->set_limit(validated(limit, shared_ != nullptr), options.max_memory, clock_->now());
  if (shared_) shared_->set(limit, options.on_store_failure);
}

}  // namespace semel
