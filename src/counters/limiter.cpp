#include "semel/limiter.hpp"

#include <mutex>
#include <stdexcept>

#include "counters/table.hpp"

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

Limit validated(const Limit& limit) {
  if (const auto valid = limit.validate(); !valid) throw std::invalid_argument("semel: " + valid.error().message);
  return limit;
}

}  // namespace

Limiter::Limiter(const Limit& limit, const LimiterOptions& options)
    : forward_clock_(options.clock != nullptr ? std::make_unique<ForwardClock>(*options.clock) : nullptr),
      clock_(forward_clock_ ? forward_clock_.get() : &steady_clock()),
      table_(counters::make_memory_table(validated(limit), options.max_memory)) {}

Limiter::~Limiter() = default;

Decision Limiter::acquire(std::string_view key, std::int64_t cost) {
  counters::require_valid_cost(cost);
  return forward_clock_ ? table_->acquire(key, cost, clock_->now()) : table_->acquire_now(key, cost);
}

Decision Limiter::acquire(std::string_view key, Time now, std::int64_t cost) {
  counters::require_valid_cost(cost);
  return table_->acquire(key, cost, now);
}

std::int64_t Limiter::remaining(std::string_view key) const { return remaining(key, clock_->now()); }

std::int64_t Limiter::remaining(std::string_view key, Time now) const {
  const auto counter = table_->locate(key);
  const std::lock_guard lock(*counter.shard);
  return table_->judge(counter, 0, now).remaining;
}

void Limiter::release(std::string_view key, Lease lease) { table_->release(table_->locate(key), lease); }

bool Limiter::renew(std::string_view key, Lease& lease) {
  return table_->renew(table_->locate(key), lease, clock_->now());
}

void Limiter::set_limit(const Limit& limit, std::size_t max_memory) {
  if (limit.algorithm != table_->algorithm()) throw std::invalid_argument("semel: a limiter keeps its algorithm");
  table_->set_limit(validated(limit), max_memory, clock_->now());
}

}  // namespace semel
