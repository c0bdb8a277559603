#pragma once

#include <array>

#include "counters/store.hpp"
#include "counters/table.hpp"

namespace semel::counters {

/// What a limiter needs to use a shared store. Thread-safe.
class SharedLimit {
 public:
  SharedLimit(const Limit& limit, const LimiterOptions& options);

  CounterStore& store() const { return *store_; }
  OnStoreFailure on_failure() const { return on_failure_; }
  void set(const Limit& limit, OnStoreFailure on_failure);

  Operation operation(Operation::Op op, std::string_view key, std::int64_t amount) const;
  /// Submits one operation.
  void ask(Operation operation, std::optional<Time> at, std::function<void(Transaction&)> done = {}) const;
  /// Until every `done` has run.
  void await_answers() const;
  /// Submits one operation, and blocks. None if the store has failed.
  std::optional<Decision> await(Operation operation, std::optional<Time> at) const;

  /// What `allow` and `deny` decide.
  Decision decide_blindly(Time now) const;

  // A refusal holds for an equal cost until the counter next has more, so a flood need not reach the store.
  // `now` is the steady clock's, and for `remember` from before the store was asked.
  std::optional<Decision> recall(Tag tag, std::int64_t cost, Time now) const;
  void remember(Tag tag, const Operation& operation, Time now);

 private:
  struct CachedRefusal {
    Tag tag = 0;
    std::int64_t cost = 0;
    Time asked_at;
    Decision decision;
  };

  std::shared_ptr<CounterStore> store_;
  std::string key_start_;
  std::atomic<OnStoreFailure> on_failure_;
  mutable std::atomic<std::size_t> unanswered_{0};
  mutable Shard lock_;
  Limit limit_;
  std::array<CachedRefusal, 256> refusals_;
};

}  // namespace semel::counters
