#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "semel/clock.hpp"
#include "semel/limit.hpp"

namespace semel {

namespace counters {
class Table;
struct Part;
struct Transaction;
class SharedLimit;
}  // namespace counters

/// Counters that several processes share; see semel/redis.hpp.
class CounterStore;

enum class OnStoreFailure : std::uint8_t {
  /// Each process enforces the limit by itself.
  local,
  allow,
  deny,
};

struct LimiterOptions {
  /// Must outlive the limiter; the default is steady_clock(). If it is set back, the limiter's time goes on from where
  /// it was.
  const Clock* clock = nullptr;
  /// The most that the counters hold. To stay within it they get stricter, never looser; see MemoryUse.
  std::size_t max_memory = std::size_t{256} << 20;

  /// None for this process's memory. With one, time is the server's unless `clock` is given.
  std::shared_ptr<CounterStore> store{};
  /// Limiters of one name and algorithm share their counters in the store. The log names a limiter by it too.
  std::string name{};
  OnStoreFailure on_store_failure = OnStoreFailure::local;
};

/// What a limiter's counters hold in this process. Each flag tells of the last minute, and is logged too.
struct MemoryUse {
  std::size_t bytes = 0;
  /// Sliding logs were merged to make room, so some admissions count for longer than the window.
  bool coarse = false;
  /// A new key had to share an overflow counter with others.
  bool full = false;
};

/// One limit, counted apart for each key. Any thread may call any method. In memory none blocks; with a store, those
/// that give a result block for a round trip.
/// A limit that does not validate, or a negative cost, throws std::invalid_argument.
class Limiter {
 public:
  explicit Limiter(const Limit& limit, const LimiterOptions& options = {});
  /// Waits for the answers to its calls.
  ~Limiter();
  Limiter(const Limiter&) = delete;
  Limiter& operator=(const Limiter&) = delete;

  /// Charges `cost` to `key` if it fits. A refusal charges nothing.
  Decision acquire(std::string_view key, std::int64_t cost = 1);
  /// The same at a given time. A time before the key's last admission counts as the time of that admission.
  Decision acquire(std::string_view key, Time now, std::int64_t cost = 1);

  /// Never blocks. `done` runs at once or on the store's thread, where it must neither block nor throw.
  void acquire(std::string_view key, std::int64_t cost, std::function<void(const Decision&)> done);

  /// Corrects a rate once the true cost is known. A positive amount is charged whether or not it fits, and a negative
  /// one, which only `gcra` takes, is given back. Never blocks.
  void adjust(std::string_view key, std::int64_t amount);
  /// Charges whatever leaves at most `remaining`, which may be below zero. Never blocks; `done` is told how much
  /// that was, and runs as `acquire`'s does.
  void lower_to(std::string_view key, std::int64_t remaining, std::function<void(std::int64_t)> done = {});

  /// The largest cost that would pass. Charges nothing.
  std::int64_t remaining(std::string_view key) const;
  std::int64_t remaining(std::string_view key, Time now) const;

  /// Frees the slots of a `concurrent` admission. Freeing them twice, or after they expired, does nothing.
  void release(std::string_view key, Lease lease);
  /// Starts the lease's time afresh and updates `lease`. False if it has already expired or been released.
  [[nodiscard]] bool renew(std::string_view key, Lease& lease);

  /// Never blocks, and takes the same time however many keys there are.
  MemoryUse memory_use() const;

  /// Changes the numbers, `max_memory` and `on_store_failure`, and keeps what each key has used. The algorithm has to
  /// stay the same.
  void set_limit(const Limit& limit, const LimiterOptions& options = {});

 private:
  friend class Admission;
  std::optional<Time> own_time() const;
  std::int64_t peek(std::string_view key, std::optional<Time> at) const;
  void correct(std::string_view key, std::int64_t amount, bool lowers, std::function<void(std::int64_t)> done);

  std::unique_ptr<const Clock> forward_clock_;
  const Clock* clock_;
  std::unique_ptr<counters::Table> table_;
  std::unique_ptr<counters::SharedLimit> shared_;
};

/// What one request asks of one limiter, which has to outlive the Admission. The key is not kept.
struct Charge {
  Limiter& limiter;
  std::string_view key;
  std::int64_t cost = 1;
  /// How long the request may wait for this limit. If a rate cannot admit it and those ahead of it in that time, it is
  /// refused at once.
  Duration max_wait{};
  /// Decided and counted as usual, but a refusal does not stop the request.
  bool shadow = false;
  /// For `gcra` on a store. A waiter whom other processes have overtaken is charged ahead of its time, so that a large
  /// cost is not starved by their small ones. If it then gives up, the charge is undone.
  bool books_ahead = false;
  /// For a cost that is an estimate, to be corrected with `adjust`: the least that it can come to. Those who wait
  /// behind reckon with no more, so that none is refused for what may be given back.
  std::int64_t least_cost = Limit::max_quota;
};

/// One request under several limits, all or nothing: a refusal or a wait charges none of them. Those who wait for one
/// counter are served in order. The destructor frees any `concurrent` slots. One thread at a time may use an Admission.
class Admission {
 public:
  static constexpr std::size_t max_charges = 32;
  /// For each limiter. Past it, a request that would have to wait is refused.
  static constexpr std::size_t max_waiters = 10'000;
  /// The places beyond these go only to keys with few waiters, so that one key cannot take them all.
  static constexpr std::size_t max_waiters_for_key = 9'500;

  enum class Status : std::uint8_t { admitted, refused, waiting };

  Admission();
  Admission(std::initializer_list<Charge> charges);
  ~Admission();
  Admission(const Admission&) = delete;
  Admission& operator=(const Admission&) = delete;

  /// Adds a charge before the first `poll` or `wait`. One past `max_charges`, or one on another store than the rest,
  /// throws std::invalid_argument.
  void add(const Charge& charge);

  std::size_t size() const;

  /// Blocks until the request is admitted (true) or refused, for at most the largest `max_wait`.
  [[nodiscard]] bool wait();

  /// Never blocks. After `waiting`, call it again once `poll_after()` has passed or the `on_turn` function has run.
  [[nodiscard]] Status poll();
  /// Whether it waits for a store's answer, and not for room.
  bool is_asking() const { return transaction_ != nullptr; }
  Duration poll_after() const { return poll_after_; }
  /// Set before the first `poll`. It runs on any thread with a lock held, so it must only wake the poller.
  void on_turn(std::function<void()> wake) { wake_ = std::move(wake); }

  /// The latest decision on each charge, in the order added. In a refused request, those that say `allowed` would have
  /// passed and were not charged.
  const Decision& decision(std::size_t index) const;

 private:
  Status decide_locally(bool store_failed);
  Status decide_in_store();
  Status ask_store();
  Status submit(std::shared_ptr<counters::Transaction> transaction);
  void cancel_bookings();
  Status conclude(bool admitted);
  /// None if the store has to be asked again.
  std::optional<Status> conclude_in_turn();
  bool judge(bool store_failed);
  bool keep_waiting();
  void leave_lines();

  std::vector<counters::Part> parts_;
  std::function<void()> wake_;
  /// With the store, and not yet read.
  std::shared_ptr<counters::Transaction> transaction_;
  Duration poll_after_{};
  std::uint64_t ticket_;
  Status status_ = Status::waiting;
  bool polled_ = false;
  bool asked_again_ = false;
};

}  // namespace semel
