#include <atomic>
#include <optional>

#include "counters.hpp"

namespace semel {
namespace {

class Admissions : public testing::Test {
 protected:
  using Status = Admission::Status;

  ManualClock clock;
  Limiter user{Limit::sliding(2, 10s), on_store(&clock)};
  Limiter team{Limit::sliding(5, 10s), on_store(&clock)};
  Limiter slots{Limit::concurrent(1), on_store(&clock)};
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
  std::atomic<int> unguarded = 0;
  on_threads(4, [&](int thread) {
    for (int i = 0; i < 500; ++i) {
      Admission admission{{thread % 2 == 0 ? slots : other, "t", 1, 1h}, {thread % 2 == 0 ? other : slots, "t", 1, 1h}};
      if (!admission.wait()) continue;
      if (++inside == 1) ++unguarded;
      --inside;
    }
  });
  EXPECT_EQ(unguarded, 2'000);
}

}  // namespace
}  // namespace semel
