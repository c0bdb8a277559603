// These need a store, so e2e/redis.test.mjs runs them.

#include <future>

#include "counters.hpp"

namespace semel {
namespace {

auto fields_of(const Decision& decision) {
  return std::tuple(static_cast<int>(decision.verdict), decision.remaining, decision.retry_after.count(),
                    decision.reset_after.count());
}

Limit pick_limit(Algorithm algorithm) {
  // Some logs grow past the size up to which the script reads them whole.
  return {algorithm, pick(0, 300), Duration{pick(1'000, 40'000)}, algorithm == Algorithm::gcra ? pick(0, 40) : 0};
}

void change_limit(std::array<Limiter, 2>& twins, Limit& limit, const std::string& key) {
  // The store drops lapsed leases, and learns of a change, only when the key is used.
  if (limit.algorithm == Algorithm::concurrent) RC_ASSERT(twins[0].remaining(key) == twins[1].remaining(key));
  limit = pick_limit(limit.algorithm);
  for (auto& limiter : twins) limiter.set_limit(limit, {.on_store_failure = OnStoreFailure::deny});
  RC_ASSERT(twins[0].remaining(key) == twins[1].remaining(key));
}

void hold_to_memory(Algorithm algorithm) {
  RC_ASSERT(static_cast<bool>(on_store().store));
  auto limit = pick_limit(algorithm);
  const auto wide = Limit::sliding(pick(50, 400), 30ms);
  ManualClock clock(Time{500'000h});
  std::array<Limiter, 2> own{Limiter(limit, {.clock = &clock}), Limiter(limit, on_store(&clock))};
  std::array<Limiter, 2> all{Limiter(wide, {.clock = &clock}), Limiter(wide, on_store(&clock))};
  const std::string key("{\0\r\n\xff}", 6);
  std::vector<std::array<Lease, 2>> leases;

  for (int step = 0; step < 300; ++step) {
    clock.advance(Duration{pick(0, pick(0, 60) == 0 ? 30'000 : 200)});
    const auto cost = pick(0, 9) == 0 ? pick(0, limit.capacity() + 1) : 1;
    const auto kind = pick(0, 30);
    if (pick(0, 50) == 0) {
      change_limit(own, limit, key);
    } else if (kind == 0 && algorithm != Algorithm::concurrent) {
      const auto amount = pick(algorithm == Algorithm::gcra ? -20 : 0, 20);
      for (auto& limiter : own) step % 2 == 0 ? limiter.adjust(key, amount) : limiter.lower_to(key, amount);
    } else if (kind < 6 && algorithm == Algorithm::concurrent && !leases.empty()) {
      auto& pair = leases.at(pick(0, std::ssize(leases) - 1));
      if (kind == 0) RC_ASSERT(own[0].renew(key, pair[0]) == own[1].renew(key, pair[1]));
      for (int i = 0; i < 2 && kind > 0; ++i) own.at(i).release(key, pair.at(i));
    } else if (kind < 20 && algorithm != Algorithm::concurrent) {
      const bool shadow = kind == 7;
      Admission here{{own[0], key, cost, {}, shadow}, {all[0], ""}};
      Admission there{{own[1], key, cost, {}, shadow}, {all[1], ""}};
      RC_ASSERT(here.wait() == there.wait());
      RC_ASSERT(here.decision(1).remaining == there.decision(1).remaining);
      RC_ASSERT(fields_of(here.decision(0)) == fields_of(there.decision(0)));
      RC_ASSERT(all[0].remaining("") == all[1].remaining(""));
    } else {
      const std::array decisions{own[0].acquire(key, cost), own[1].acquire(key, cost)};
      RC_ASSERT(fields_of(decisions[0]) == fields_of(decisions[1]));
      leases.push_back({decisions[0].lease, decisions[1].lease});
    }
  }
}

RC_GTEST_PROP(SharedTwin, Sliding, ()) { hold_to_memory(Algorithm::sliding); }
RC_GTEST_PROP(SharedTwin, Fixed, ()) { hold_to_memory(Algorithm::fixed); }
RC_GTEST_PROP(SharedTwin, Gcra, ()) { hold_to_memory(Algorithm::gcra); }
RC_GTEST_PROP(SharedTwin, Concurrent, ()) { hold_to_memory(Algorithm::concurrent); }

/// The store decides by the server's time, and memory then decides at the time that the store has told.
void hold_to_memory_by_servers_time(Algorithm algorithm) {
  const auto options = on_store();
  RC_ASSERT(static_cast<bool>(options.store));
  auto limit = pick_limit(algorithm);
  limit.quota = pick(1, 12);
  limit.window = Duration{pick(1'000, 4'000)};
  Limiter here(limit);
  Limiter there(limit, options);
  const Time began = steady_clock().now();

  // A charge from the future is what a server finds after its clock was set back. The counter goes on from there.
  Duration skew{};
  if (pick(0, 1) == 1) {
    const Time future = wall_clock().now() + 24h;
    RC_ASSERT(fields_of(here.acquire("a", future)) == fields_of(there.acquire("a", future)));
    skew = future - there.acquire("a", 0).at;
  }
  for (int step = 0; step < 100; ++step) {
    const auto cost = pick(0, 3);
    // This makes it forget its refusals, so that the server is asked.
    there.set_limit(limit, options);
    const auto decision = there.acquire("a", cost);
    // On a stalled machine the key expires, and takes its skew with it.
    if (steady_clock().now() - began > 900ms) return;
    RC_ASSERT(fields_of(here.acquire("a", decision.at + skew, cost)) == fields_of(decision));
  }
}

RC_GTEST_PROP(SharedTwinByServersTime, Sliding, ()) { hold_to_memory_by_servers_time(Algorithm::sliding); }
RC_GTEST_PROP(SharedTwinByServersTime, Fixed, ()) { hold_to_memory_by_servers_time(Algorithm::fixed); }
RC_GTEST_PROP(SharedTwinByServersTime, Gcra, ()) { hold_to_memory_by_servers_time(Algorithm::gcra); }

/// A limiter that has just refused a cost of 2 for "a", for which the store has had room since.
struct StaleRefusal {
  StaleRefusal() {
    EXPECT_TRUE(limiter.acquire("a", 4));
    EXPECT_FALSE(limiter.acquire("a", 2));
    limiter.adjust("a", -4);
  }

  Limit limit = Limit::gcra(4, 24h);
  LimiterOptions options = on_store();
  Limiter limiter{limit, options};
};

TEST(Shared, ARefusalIsRememberedForATenthOfASecond) {
  // A busy machine can take longer than that, and then shows nothing.
  for (bool in_time = false; !in_time;) {
    const Time began = steady_clock().now();
    StaleRefusal stale;
    const auto decision = stale.limiter.acquire("a", 2);
    in_time = steady_clock().now() - began < 100ms;
    EXPECT_FALSE(in_time && decision);
    std::this_thread::sleep_for(100ms);
    EXPECT_TRUE(stale.limiter.acquire("a", 2));
  }
}

TEST(Shared, ARememberedRefusalIsNotForAnotherKeyCostOrLimit) {
  EXPECT_TRUE(StaleRefusal().limiter.acquire("b", 2));
  EXPECT_TRUE(StaleRefusal().limiter.acquire("a", 1));
  EXPECT_TRUE(StaleRefusal().limiter.acquire("a", 3));
  StaleRefusal stale;
  stale.limiter.set_limit(stale.limit, stale.options);
  EXPECT_TRUE(stale.limiter.acquire("a", 2));
}

TEST(Shared, ARefusalIsNotRememberedPastItsRetryAfter) {
  Limiter limiter(Limit::sliding(1, 20ms), on_store());
  auto decision = limiter.acquire("a");
  while (decision) decision = limiter.acquire("a");
  std::this_thread::sleep_for(decision.retry_after + 1ms);
  EXPECT_TRUE(limiter.acquire("a"));
}

TEST(Shared, AServerWhoseClockIsSetBackLocksNobodyOut) {
  for (const auto algorithm : {Algorithm::sliding, Algorithm::fixed, Algorithm::gcra, Algorithm::concurrent}) {
    const auto options = on_store();
    ASSERT_TRUE(options.store);
    const Limit limit{algorithm, 1, 1h};
    Limiter limiter(limit, options);
    EXPECT_TRUE(limiter.acquire("a", std::chrono::floor<std::chrono::hours>(wall_clock().now()) + 24h));
    EXPECT_EQ(limiter.acquire("a").retry_after, 1h);
    // A limiter that remembers no refusal finds that the counter's time has gone on.
    EXPECT_LT(Limiter(limit, options).acquire("a").retry_after, 1h);
  }
}

TEST(Shared, AnAdmissionThatIsDroppedOnTheWayIsNotCharged) {
  for (const auto& limit :
       {Limit::sliding(5, 1h), Limit::fixed(5, 366 * 24h), Limit::gcra(5, 24h), Limit::concurrent(5)}) {
    Limiter limiter(limit, on_store());
    EXPECT_TRUE(limiter.acquire("a", 2));
    std::promise<void> dropped;
    // The store's thread is kept here, so the admission is gone before its answer.
    limiter.acquire("a", 0, [&](const Decision& /*decision*/) { dropped.get_future().wait(); });
    EXPECT_EQ((Admission{{limiter, "a", 2}}.poll()), Admission::Status::waiting);
    dropped.set_value();
    (void)limiter.remaining("a");
    EXPECT_EQ(limiter.remaining("a"), 3);
  }
}

}  // namespace
}  // namespace semel
