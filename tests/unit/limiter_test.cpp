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

TEST_P(EachAlgorithm, AFloodOfKeysRefillsNobodyAndSharesOneCounter) {
  Limiter limiter({GetParam(), 2, 60s}, {.max_memory = 16'384});
  EXPECT_TRUE(limiter.acquire("victim", Time{0s}, 2));
  int admitted = 0;
  for (int key = 0; key < 20'000; ++key) admitted += limiter.acquire(std::to_string(key), Time{1s}) ? 1 : 0;
  EXPECT_LT(admitted, 500);
  EXPECT_FALSE(limiter.acquire("victim", Time{2s}));
  for (const auto* key : {"x", "y", "z"}) EXPECT_TRUE(limiter.acquire(key, Time{70s}, 2));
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
