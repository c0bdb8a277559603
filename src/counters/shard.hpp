#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <numeric>
#include <optional>
#include <thread>
#include <utility>

#include "counters/backlog.hpp"

namespace semel::counters {

/// Stands for a key within its shard.
using Tag = std::uint64_t;

/// Newcomers stand behind every ticket.
inline constexpr std::uint64_t no_ticket = UINT64_MAX;

/// The lock on a part of a table, and the lines of requests that wait for its counters.
class Shard {
 public:
  // A decision holds the lock for nanoseconds, and a mutex would cost as much as the decision.
  void lock() {
    while (locked_.exchange(true, std::memory_order_acquire)) wait_until_free();
  }
  void unlock() { locked_.store(false, std::memory_order_release); }

  // The rest needs the lock. Every line is in the order of the same tickets, so waiters cannot block each other in a
  // circle.

  bool has_waiter_before(Tag tag, std::uint64_t ticket) const {
    if (lines_.empty()) return false;
    const auto line = lines_.find(tag);
    return line != lines_.end() && line->second.waiters.begin()->first < ticket;
  }

  std::size_t line_length(Tag tag) const {
    const auto line = lines_.find(tag);
    return line == lines_.end() ? 0 : line->second.waiters.size();
  }

  /// None if nobody is ahead, or if the cost is nothing and so need not wait.
  std::optional<Backlog> backlog(Tag tag, std::uint64_t ticket, std::int64_t cost) const {
    if (cost == 0 || !has_waiter_before(tag, ticket)) return std::nullopt;
    const auto& line = lines_.at(tag);
    return Backlog{line.cost_ahead(ticket) + cost, std::gcd(line.common_factor, cost)};
  }

  /// Those behind reckon with `cost`. Joining again changes only that.
  void join(Tag tag, std::uint64_t ticket, std::int64_t cost, const std::function<void()>& wake) {
    auto& line = lines_[tag];
    const auto [entry, is_new] =
        line.waiters.try_emplace(ticket, Waiter{&wake, 0, line.cost_gone + line.cost_ahead(ticket)});
    const auto before = std::exchange(entry->second.cost, cost);
    line.cost += cost - before;
    if (!is_new) line.cost_gone += before - cost;
    line.common_factor = std::gcd(line.common_factor, cost);
  }

  /// A request with two charges on one counter has one place, and leaves it twice.
  void leave(Tag tag, std::uint64_t ticket) {
    const auto found = lines_.find(tag);
    if (found == lines_.end() || !found->second.waiters.contains(ticket)) return;
    const bool was_first = !has_waiter_before(tag, ticket);
    auto& line = found->second;
    const auto cost = line.waiters.extract(ticket).mapped().cost;
    line.cost -= cost;
    line.cost_gone += cost;
    if (line.waiters.empty()) lines_.erase(found);
    if (was_first) wake_first(tag);
  }

  void wake_first(Tag tag) const {
    const auto line = lines_.find(tag);
    if (line == lines_.end()) return;
    if (const auto& wake = *line->second.waiters.begin()->second.wake) wake();
  }

 private:
  struct Waiter {
    const std::function<void()>* wake = nullptr;
    std::int64_t cost = 0;
    /// What the line's `cost_gone` will be when all who were ahead at the start have left.
    std::uint64_t first_at = 0;
  };

  struct Line {
    /// By ticket.
    std::map<std::uint64_t, Waiter> waiters;
    std::int64_t cost = 0;
    /// Of all who have left. Differences are right even after it wraps.
    std::uint64_t cost_gone = 0;
    std::int64_t common_factor = 0;

    /// For one who is in the line this takes all who have left since to have been ahead, which spares it a walk.
    std::int64_t cost_ahead(std::uint64_t ticket) const {
      const auto place = waiters.lower_bound(ticket);
      if (place == waiters.end()) return cost;
      if (place->first == ticket) {
        return std::max<std::int64_t>(0, static_cast<std::int64_t>(place->second.first_at - cost_gone));
      }
      return std::accumulate(waiters.begin(), place, std::int64_t{0},
                             [](std::int64_t sum, const auto& entry) { return sum + entry.second.cost; });
    }
  };

  void wait_until_free() const {
    for (int tries = 0; locked_.load(std::memory_order_relaxed); ++tries) {
      // Sleeping lets a holder of lower priority run, which yielding does not.
      if (tries > 1'000) {
        std::this_thread::sleep_for(std::chrono::microseconds{50});
      } else if (tries > 200) {
        std::this_thread::yield();
      }
    }
  }

  /// None is empty.
  std::map<Tag, Line> lines_;
  std::atomic<bool> locked_{false};
};

}  // namespace semel::counters
