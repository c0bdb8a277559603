#include <algorithm>
#include <atomic>
#include <deque>
#include <optional>
#include <ranges>

#include "counters.hpp"
#include "semel/budget.hpp"

namespace semel {
namespace {

class Admissions : public testing::Test {
 protected:
  using Status = Admission::Status;

  /// Brings requests until one is refused, and gives how many of them wait.
  std::size_t fill_line(const Charge& charge) {
    for (std::size_t count = 0; count <= Admission::max_waiters; ++count) {
      line.emplace_back().add(charge);
      if (decide(line.back()) != Status::waiting) return count;
    }
    return SIZE_MAX;
  }

  ManualClock clock;
  Limiter user{Limit::sliding(2, 10s), on_store(&clock)};
  Limiter team{Limit::sliding(5, 10s), on_store(&clock)};
  Limiter slots{Limit::concurrent(1), on_store(&clock)};
  /// Has to be cleared before a test's own limiter goes.
  std::deque<Admission> line;
};

TEST_F(Admissions, ARefusalChargesNothingAndNamesItsLimit) {
  EXPECT_TRUE(user.acquire("a", 2));
  Admission admission{{team, "t"}, {user, "a"}, {slots, "t"}};
  EXPECT_EQ(decide(admission), Status::refused);
  EXPECT_TRUE(admission.decision(0));
  EXPECT_FALSE(admission.decision(1));
  EXPECT_EQ(team.remaining("t"), 5);
  EXPECT_EQ(slots.remaining("t"), 1);
}

TEST_F(Admissions, TwoChargesOnOneCounterHaveToFitTogether) {
  EXPECT_FALSE((Admission{{user, "a", 2}, {user, "a", 1}}.wait()));
  EXPECT_EQ(user.remaining("a"), 2);
}

TEST_F(Admissions, TwoChargesOnOneCounterWaitTogether) {
  EXPECT_TRUE(user.acquire("a", 2));
  Admission both{{user, "a", 1, 1min}, {user, "a", 1, 1min}};
  EXPECT_EQ(decide(both), Status::waiting);
  clock.advance(10s);
  EXPECT_EQ(decide(both), Status::admitted);
}

TEST_F(Admissions, WaitersHoldNothingAndAreServedInOrder) {
  EXPECT_TRUE(user.acquire("a"));
  Admission large{{user, "a", 2, 1min}, {team, "t"}};
  Admission small{{user, "a", 1, 1min}};
  EXPECT_EQ(decide(large), Status::waiting);
  EXPECT_EQ(large.decision(0).retry_after, 10s);
  EXPECT_LE(large.poll_after(), 10s);
  EXPECT_EQ(decide(small), Status::waiting);
  EXPECT_FALSE(user.acquire("a"));
  EXPECT_EQ(team.remaining("t"), 5);

  clock.advance(10s);
  EXPECT_EQ(decide(small), Status::waiting);
  EXPECT_EQ(decide(large), Status::admitted);
  clock.advance(10s);
  EXPECT_EQ(decide(small), Status::admitted);
}

TEST_F(Admissions, OneWhomTheLineWouldKeepPastMaxWaitIsRefusedAtOnce) {
  struct Case {
    Limit limit;
    std::int64_t cost;
    std::size_t waiters;
    Duration retry_after;
  };
  // One cost passes at 0 s and one at 4 s. The line forms at 5 s, and may wait until 32 s.
  for (const auto& [limit, cost, waiters, retry_after] : {
           Case{Limit::sliding(2, 10s), 1, 5, 29s},  // They pass at 10, 14, 20, 24 and 30 s; the next at 34 s.
           Case{Limit::sliding(8, 10s), 3, 5, 29s},  // The same, since only two such costs fit in a window.
           Case{Limit::fixed(2, 10s), 1, 6, 35s},    // Two each at 10, 20 and 30 s; the next at 40 s.
           Case{Limit::gcra(2, 14s), 1, 4, 30s},     // At 7, 14, 21 and 28 s; the next at 35 s.
       }) {
    ManualClock own_clock;
    Limiter limiter(limit, on_store(&own_clock));
    EXPECT_TRUE(limiter.acquire("a", cost));
    own_clock.advance(4s);
    EXPECT_TRUE(limiter.acquire("a", cost));
    own_clock.advance(1s);
    EXPECT_EQ(fill_line({limiter, "a", cost, 27s}), waiters);
    EXPECT_EQ(line.back().decision(0).retry_after, retry_after);
    EXPECT_EQ(limiter.acquire("a", cost).retry_after, retry_after);

    // One who leaves makes room for one more.
    line.pop_front();
    EXPECT_EQ(fill_line({limiter, "a", cost, 27s}), 1);
    line.clear();
  }
}

TEST_F(Admissions, RequestsThatArriveTogetherAlsoReckonWithEachOther) {
  for (int second = 1; second <= 5; ++second) {
    clock.advance(1s);
    EXPECT_TRUE(team.acquire("t"));
  }
  // There is room again in 6, 7, 8, 9 and 10 s.
  while (line.size() < 20) line.emplace_back().add({team, "t", 1, 7s});
  do {
    for (auto& admission : line) {
      if (admission.is_asking() || admission.decision(0)) (void)admission.poll();
    }
    // A round trip of its own, after which a store has answered them all.
    (void)team.remaining("t");
  } while (std::ranges::any_of(line, &Admission::is_asking));
  EXPECT_GE(line.back().decision(0).retry_after, 8s);
  for (auto& refused : line | std::views::drop(2)) EXPECT_EQ(refused.poll(), Status::refused);
  EXPECT_EQ(decide(line[0]), Status::waiting);
  EXPECT_EQ(decide(line[1]), Status::waiting);
}

TEST_F(Admissions, NobodyIsRefusedForAnEstimateThatMayBeGivenBack) {
  Budget budget({.provider = LlmProvider::anthropic, .output_tokens = {Limit::sliding(6'000, 1min)}}, on_store(&clock));
  std::deque<Admission> calls(30);
  for (auto& call : calls) {
    const Reservation reservation(budget, {.max_output = 1'000}, call, 1min);
    EXPECT_NE(decide(call), Status::refused);
  }
}

TEST_F(Admissions, OneKeysWaitersLeavePlacesForOtherKeys) {
  for (const auto* key : {"greedy", "second", "third"}) EXPECT_TRUE(slots.acquire(key));
  EXPECT_EQ(fill_line({slots, "greedy", 1, 1h}), 9'500);
  EXPECT_EQ(fill_line({slots, "second", 1, 1h}), 46);
  EXPECT_EQ(fill_line({slots, "third", 1, 1h}), 42);
  std::size_t waiting = 9'500 + 46 + 42;
  for (int key = 0; key < 100; ++key) {
    EXPECT_TRUE(slots.acquire(std::to_string(key)));
    waiting += fill_line({slots, std::to_string(key), 1, 1h});
  }
  EXPECT_EQ(waiting, Admission::max_waiters);
}

TEST_F(Admissions, AFreedSlotWakesTheFirstWaiterAndALateOneGivesUp) {
  std::optional<Admission> holder(std::in_place, std::initializer_list<Charge>{{slots, "t"}});
  EXPECT_TRUE(holder->wait());
  Admission first{{slots, "t", 1, 5s}};
  Admission second{{slots, "t", 1, 5s}};
  std::atomic<bool> woken = false;
  first.on_turn([&] { woken = true; });
  EXPECT_EQ(decide(first), Status::waiting);
  EXPECT_EQ(decide(second), Status::waiting);
  holder.reset();
  EXPECT_TRUE(woken);
  EXPECT_EQ(decide(first), Status::admitted);
  clock.advance(5s);
  EXPECT_EQ(decide(second), Status::refused);
}

TEST_F(Admissions, ThreadsThatNameLimitsInOppositeOrdersAllGetThrough) {
  Limiter other(Limit::concurrent(1), on_store(&clock));
  std::atomic<int> inside = 0;
  std::atomic<int> entered_alone = 0;
  on_threads(4, [&](int thread) {
    for (int i = 0; i < 500; ++i) {
      Admission admission{{thread % 2 == 0 ? slots : other, "t", 1, 1h}, {thread % 2 == 0 ? other : slots, "t", 1, 1h}};
      if (!admission.wait()) continue;
      if (++inside == 1) ++entered_alone;
      --inside;
    }
  });
  EXPECT_EQ(entered_alone, 2'000);
}

}  // namespace
}  // namespace semel
