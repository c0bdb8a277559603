#include <malloc.h>

#include <atomic>

#include "counters.hpp"

namespace semel {
namespace {

TEST(Limiter, ThreeAMinute) {
  Limiter limiter(Limit::sliding(3, 60s), on_store());
  for (const auto at : {0s, 10s, 20s}) EXPECT_TRUE(limiter.acquire("a", Time{at}));
  const auto refusal = limiter.acquire("a", Time{30s});
  EXPECT_EQ(refusal.verdict, Verdict::refused);
  EXPECT_EQ(refusal.retry_after, 30s);
  EXPECT_TRUE(limiter.acquire("b", Time{30s}));
  EXPECT_TRUE(limiter.acquire("a", Time{61s}));
}

TEST(Limiter, RemainingChargesNothing) {
  Limiter limiter(Limit::sliding(3, 60s), on_store());
  for (const auto at : {0s, 10s}) EXPECT_TRUE(limiter.acquire("a", Time{at}));
  EXPECT_EQ(limiter.remaining("a", Time{20s}), 1);
  EXPECT_EQ(limiter.remaining("a", Time{61s}), 2);
  EXPECT_EQ(limiter.remaining("a", Time{20s}), 1);
}

TEST(Limiter, AnAdmissionStopsCountingAtExactlyTheWindow) {
  Limiter limiter(Limit::sliding(1, 10s), on_store());
  EXPECT_TRUE(limiter.acquire("a", Time{0s}));
  EXPECT_FALSE(limiter.acquire("a", Time{5s}));
  EXPECT_FALSE(limiter.acquire("a", Time{10s - 1us}));
  EXPECT_TRUE(limiter.acquire("a", Time{10s}));
}

TEST(Limiter, WrongNumbersThrow) {
  EXPECT_THROW(Limiter(Limit::sliding(-1, 1s)), std::invalid_argument);
  EXPECT_THROW(Limiter(Limit::gcra(1, 0s)), std::invalid_argument);
  Limiter limiter(Limit::fixed(1, 1s), on_store());
  EXPECT_THROW((void)limiter.acquire("a", -1), std::invalid_argument);
  EXPECT_EQ(limiter.acquire("a", INT64_MAX).verdict, Verdict::never_fits);
}

TEST(Limiter, ALeaseIsRenewedReleasedOrExpires) {
  ManualClock clock;
  Limiter limiter(Limit::concurrent(1, 10s), on_store(&clock));
  auto lease = limiter.acquire("a").lease;
  clock.advance(9s);
  EXPECT_TRUE(limiter.renew("a", lease));
  clock.advance(9s);
  EXPECT_FALSE(limiter.acquire("a"));
  clock.advance(1s);
  EXPECT_FALSE(limiter.renew("a", lease));
  const auto next = limiter.acquire("a").lease;
  limiter.release("a", lease);
  EXPECT_EQ(limiter.remaining("a"), 0);
  limiter.release("a", next);
  EXPECT_EQ(limiter.remaining("a"), 1);
}

class EachAlgorithm : public testing::TestWithParam<Algorithm> {};
INSTANTIATE_TEST_SUITE_P(Limiter, EachAlgorithm,
                         testing::Values(Algorithm::sliding, Algorithm::fixed, Algorithm::gcra, Algorithm::concurrent));

TEST_P(EachAlgorithm, AClockSetBackLocksNobodyOutAndGivesNoQuota) {
  ManualClock clock(Time{100h});
  Limiter limiter({GetParam(), 1, 60s}, on_store(&clock));
  EXPECT_TRUE(limiter.acquire("a"));
  clock.set(Time{1h});
  EXPECT_EQ(limiter.acquire("a").retry_after, 60s);
  clock.advance(60s);
  EXPECT_TRUE(limiter.acquire("a"));
}

TEST_P(EachAlgorithm, ANewRateKeepsWhatWasUsed) {
  const ManualClock clock;
  Limiter limiter({GetParam(), 3, 60s}, on_store(&clock));
  EXPECT_TRUE(limiter.acquire("a", 3));
  limiter.set_limit({GetParam(), 7, 1h});
  EXPECT_EQ(limiter.remaining("a"), 4);
}

/// Charges one unit to each of `count` keys, and gives how many passed.
int admit_keys(Limiter& limiter, const std::string& prefix, int count) {
  int admitted = 0;
  for (int key = 0; key < count; ++key) admitted += limiter.acquire(prefix + std::to_string(key)) ? 1 : 0;
  return admitted;
}

/// Brings new keys until one has to share a counter, and gives that one.
std::string fill_table(Limiter& limiter) {
  for (int i = 0;; ++i) {
    auto key = "filler " + std::to_string(i);
    EXPECT_TRUE(limiter.acquire(key));
    if (limiter.memory_use().full) return key;
  }
}

std::size_t allocated_bytes() {
  const auto heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

TEST_P(EachAlgorithm, AFloodOfKeysRefillsNobodyAndIsReported) {
  ManualClock clock;
  Limiter limiter({GetParam(), 2, 60s}, {.clock = &clock, .max_memory = 16'384, .name = "logins"});
  EXPECT_TRUE(limiter.acquire("victim", 2));
  EXPECT_FALSE(limiter.memory_use().full);
  testing::internal::CaptureStderr();
  EXPECT_LT(admit_keys(limiter, "flood", 20'000), 1'000);
  const auto logged = testing::internal::GetCapturedStderr();
  EXPECT_NE(logged.find(R"(limit "logins" is full)"), std::string::npos);
  EXPECT_EQ(std::ranges::count(logged, '\n'), 1);
  EXPECT_TRUE(limiter.memory_use().full);
  EXPECT_FALSE(limiter.acquire("victim"));

  clock.advance(70s);
  for (const auto* key : {"x", "y", "z"}) EXPECT_TRUE(limiter.acquire(key, 2));
  EXPECT_FALSE(limiter.memory_use().full);
}

TEST_P(EachAlgorithm, InAFullTableOneNewcomerDoesNotUseUpTheOthers) {
  const ManualClock clock;
  Limiter limiter({GetParam(), 5, 60s}, {.clock = &clock, .max_memory = 1 << 20});
  const auto greedy = fill_table(limiter);
  EXPECT_TRUE(limiter.acquire(greedy, 4));
  EXPECT_FALSE(limiter.acquire(greedy));
  EXPECT_GT(admit_keys(limiter, "new", 200), 190);
}

TEST_P(EachAlgorithm, AKeyThatOverflowedGetsNoMoreOnceThereIsRoom) {
  const ManualClock clock;
  const Limit limit{GetParam(), 3, 60s};
  Limiter limiter(limit, {.clock = &clock, .max_memory = 16'384});
  const auto key = fill_table(limiter);
  limiter.set_limit(limit, {.max_memory = 1 << 20});
  EXPECT_TRUE(limiter.acquire(key, 2));
  EXPECT_FALSE(limiter.acquire(key));
}

void hold_to_max_memory(Algorithm algorithm) {
  // Sizes that fall on either side of a doubling of the map.
  for (const std::size_t most : {300'000, 420'000, 550'000}) {
    ManualClock clock;
    // A lease is never refused for memory, so there is one a key.
    const Limit limit{algorithm, algorithm == Algorithm::concurrent ? 1 : 100, 24h};
    Limiter limiter(limit, {.clock = &clock, .max_memory = most});
    const auto before = allocated_bytes();
    for (int round = 1; round <= 40; ++round) {
      clock.advance(1s);
      admit_keys(limiter, "key", round * 400);
      ASSERT_LE(allocated_bytes(), before + most);
      ASSERT_LE(limiter.memory_use().bytes, most);
    }
    EXPECT_GT(limiter.memory_use().bytes, most / 2);
  }
}

// Apart from the tests that also run on a store, whose threads allocate too.
TEST(MaxMemory, BoundsWhatIsAllocated) {
  for (const auto algorithm : {Algorithm::sliding, Algorithm::fixed, Algorithm::gcra, Algorithm::concurrent}) {
    hold_to_max_memory(algorithm);
  }
}

TEST(Limiter, LongLogsMakeRoomForNewKeys) {
  ManualClock clock;
  Limiter limiter(Limit::sliding(100, 24h), {.clock = &clock, .max_memory = 1 << 20});
  for (int round = 0; round < 33; ++round) {
    clock.advance(10min);
    EXPECT_EQ(admit_keys(limiter, "old", 880), 880);
  }
  EXPECT_EQ(admit_keys(limiter, "new", 2'000), 2'000);
  EXPECT_TRUE(limiter.memory_use().coarse);
  EXPECT_FALSE(limiter.memory_use().full);
  EXPECT_EQ(limiter.remaining("new1999"), 99);
  EXPECT_EQ(limiter.remaining("old0"), 67);
}

TEST(Limiter, ACallerWellWithinItsRateIsNotRefusedInAFullTable) {
  ManualClock clock;
  Limiter limiter(Limit::sliding(100, 100min), {.clock = &clock, .max_memory = 16'384});
  const HiddenLog hidden;
  for (int minute = 0; minute < 1'000; ++minute) {
    clock.advance(1min);
    ASSERT_TRUE(minute % 4 == 0 || limiter.acquire("steady")) << minute;
    if (minute >= 20) admit_keys(limiter, "flood", 300);
  }
  EXPECT_TRUE(limiter.memory_use().full);
}

TEST_P(EachAlgorithm, ThreadsTogetherGetExactlyTheQuota) {
  const ManualClock clock;
  Limiter limiter({GetParam(), 100, 60s}, on_store(&clock));
  std::atomic<int> admitted = 0;
  on_threads(4, [&](int /*thread*/) {
    for (int i = 0; i < 1'500; ++i) admitted += limiter.acquire(std::to_string(i % 50)) ? 1 : 0;
  });
  EXPECT_EQ(admitted, 50 * 100);
}

}  // namespace
}  // namespace semel
