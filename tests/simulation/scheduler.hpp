#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <functional>
#include <random>
#include <vector>

#include "semel/clock.hpp"

namespace semel::simulation {

/// The standard's distributions differ between libraries, so these use only its generator.
class Random {
 public:
  explicit Random(std::uint64_t seed) : generator_(seed) {}

  std::uint64_t next() { return generator_(); }
  /// From 0 to `count` - 1.
  std::size_t below(std::size_t count) { return next() % count; }
  bool one_in(std::size_t count) { return below(count) == 0; }
  Duration between(Duration least, Duration most) {
    return least + Duration{static_cast<std::int64_t>(below((most - least).count() + 1))};
  }
  /// Each order of size is as likely as any other.
  Duration of_any_order(Duration least, Duration most) {
    const auto doublings = std::bit_width(static_cast<std::uint64_t>(most / least));
    const Duration low = least * (1LL << below(doublings));
    return std::min(most, between(low, low * 2));
  }
  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }

 private:
  std::mt19937_64 generator_;
};

/// Simulated time. It runs one event after the other, and jumps over the time between them.
class Scheduler {
 public:
  explicit Scheduler(std::uint64_t seed) : random(seed) {}

  Time now() const { return now_; }

  void at(Time time, std::function<void()> work) {
    std::size_t slot = work_.size();
    if (free_slots_.empty()) {
      work_.emplace_back();
    } else {
      slot = free_slots_.back();
      free_slots_.pop_back();
    }
    work_[slot] = std::move(work);
    events_.push_back({std::max(time, now_), ++scheduled_, slot});
    std::ranges::push_heap(events_, std::greater());
  }

  /// It may be called between events only. False if there was no event left before `deadline`.
  bool run_until(const std::function<bool()>& is_done, Time deadline = Time::max()) {
    while (!is_done()) {
      if (events_.empty() || events_.front().time > deadline) return false;
      std::ranges::pop_heap(events_, std::greater());
      const Event event = events_.back();
      events_.pop_back();
      now_ = event.time;
      const auto work = std::move(work_[event.slot]);
      free_slots_.push_back(event.slot);
      work();
    }
    return true;
  }

  void run_for(Duration time) {
    const Time end = now_ + time;
    run_until([] { return false; }, end);
    now_ = end;
  }

  /// Every choice of a run comes from this one.
  Random random;

 private:
  struct Event {
    Time time;
    std::uint64_t order;
    std::size_t slot;

    auto operator<=>(const Event&) const = default;
  };

  Time now_{std::chrono::days{20'000}};
  std::uint64_t scheduled_ = 0;
  std::vector<Event> events_;
  std::vector<std::function<void()>> work_;
  std::vector<std::size_t> free_slots_;
};

}  // namespace semel::simulation
