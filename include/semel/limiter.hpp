#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <string_view>
#include <vector>

#include "semel/clock.hpp"
#include "semel/limit.hpp"

namespace semel {

namespace counters {
class Table;
struct Part;
}  // namespace counters

struct LimiterOptions {
  /// Must outlive the limiter; the default is steady_clock(). If it is set back, the limiter's time goes on from where
  /// it was.
  const Clock* clock = nullptr;
  /// Past this many bytes of counters, new keys share an overflow counter until old ones fall idle.
  std::size_t max_memory = std::size_t{256} << 20;
};

/// One limit, counted apart for each key. Any thread may call any method, and none blocks.
/// A limit that does not validate, or a negative cost, throws std::invalid_argument.
class Limiter {
 public:
  explicit Limiter(const Limit& limit, const LimiterOptions& options = {});
  ~Limiter();
  Limiter(const Limiter&) = delete;
  Limiter& operator=(const Limiter&) = delete;

  /// Charges `cost` to `key` if it fits. A refusal charges nothing.
  Decision acquire(std::string_view key, std::int64_t cost = 1);
  /// The same at a given time. A time before the key's last admission counts as the time of that admission.
  Decision acquire(std::string_view key, Time now, std::int64_t cost = 1);

  /// The largest cost that would pass. Charges nothing.
  std::int64_t remaining(std::string_view key) const;
  std::int64_t remaining(std::string_view key, Time now) const;

  /// Frees the slots of a `concurrent` admission. Freeing them twice, or after they expired, does nothing.
  void release(std::string_view key, Lease lease);
  /// Starts the lease's time afresh and updates `lease`. False if it has already expired or been released.
  [[nodiscard]] bool renew(std::string_view key, Lease& lease);

  /// Changes the numbers and keeps what each key has used. The algorithm has to stay the same.
  void set_limit(const Limit& limit, std::size_t max_memory = LimiterOptions{}.max_memory);

 private:
  friend class Admission;
  std::unique_ptr<const Clock> forward_clock_;
  const Clock* clock_;
  std::unique_ptr<counters::Table> table_;
};

/// What one request asks of one limiter, which has to outlive the Admission. The key is not kept.
struct Charge {
  Limiter& limiter;
  std::string_view key;
  std::int64_t cost = 1;
  /// How long the request may wait for this limit.
  Duration max_wait{};
  /// Decided and counted as usual, but a refusal does not stop the request.
  bool shadow = false;
};

/// One request under several limits, all or nothing: a refusal or a wait charges none of them. Those who wait for one
/// counter are served in order. The destructor frees any `concurrent` slots. One thread at a time may use an Admission.
class Admission {
 public:
  static constexpr std::size_t max_charges = 32;
  /// For each limiter. Past it, a request that would have to wait is refused.
  static constexpr std::size_t max_waiters = 10'000;

  enum class Status : std::uint8_t { admitted, refused, waiting };

  Admission();
  Admission(std::initializer_list<Charge> charges);
  ~Admission();
  Admission(const Admission&) = delete;
  Admission& operator=(const Admission&) = delete;

  /// Adds a charge before the first `poll` or `wait`. One past `max_charges` throws std::invalid_argument.
  void add(const Charge& charge);

  /// Blocks until the request is admitted (true) or refused, for at most the largest `max_wait`.
  [[nodiscard]] bool wait();

  /// Never blocks. After `waiting`, call it again once `poll_after()` has passed or the `on_turn` function has run.
  [[nodiscard]] Status poll();
  Duration poll_after() const { return poll_after_; }
  /// Set before the first `poll`. It runs on any thread with a lock held, so it must only wake the poller.
  void on_turn(std::function<void()> wake) { wake_ = std::move(wake); }

  /// The latest decision on each charge, in the order added. In a refused request, those that say `allowed` would have
  /// passed and were not charged.
  const Decision& decision(std::size_t index) const;

 private:
  bool judge();
  bool keep_waiting();
  void leave_lines();

  std::vector<counters::Part> parts_;
  std::function<void()> wake_;
  Duration poll_after_{};
  std::uint64_t ticket_;
  Status status_ = Status::waiting;
};

}  // namespace semel
