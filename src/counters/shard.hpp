#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <thread>
#include <utility>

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
    if (waiters_.empty()) return false;
    const auto first = waiters_.lower_bound({tag, 0});
    return first != waiters_.end() && first->first < std::pair(tag, ticket);
  }

  void join(Tag tag, std::uint64_t ticket, const std::function<void()>& wake) { waiters_[{tag, ticket}] = &wake; }

  void leave(Tag tag, std::uint64_t ticket) {
    const bool was_first = !has_waiter_before(tag, ticket);
    waiters_.erase({tag, ticket});
    if (was_first) wake_first(tag);
  }

  void wake_first(Tag tag) const {
    const auto first = waiters_.lower_bound({tag, 0});
    if (first != waiters_.end() && first->first.first == tag && *first->second) (*first->second)();
  }

 private:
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

  std::map<std::pair<Tag, std::uint64_t>, const std::function<void()>*> waiters_;
  std::atomic<bool> locked_{false};
};

}  // namespace semel::counters
