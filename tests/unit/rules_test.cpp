#include "rules/clock_watch.hpp"
#include "rules/json_members.hpp"
#include "rules/ledger_space.hpp"
#include "rules/name_patterns.hpp"
#include "rules/retries.hpp"
#include "support.hpp"

namespace semel::rules {
namespace {

TEST(NamePatterns, AStarIsAnyTextAndCaseDoesNotCount) {
  const NamePatterns patterns("X-One x-debug-* *-id a*b*a");
  for (const auto* name : {"x-one", "X-DEBUG-", "x-debug-level", "trace-ID", "aba", "a-b-b-a"}) {
    EXPECT_TRUE(patterns.matches(name)) << name;
  }
  for (const auto* name : {"", "x-one-more", "x-debug", "trace-ids", "ab", "a"}) {
    EXPECT_FALSE(patterns.matches(name)) << name;
  }
}

TEST(Timing, WhatAClockThatWasAheadTimedWaitsFromNowAndIsCorrectedOnce) {
  using namespace std::chrono_literals;
  const Time now{1'000'000h};
  const Time ahead = now + 25h;
  const Time earlier = now - 1h;
  struct Case {
    const char* name;
    Timing stored;
    MessageHistory history;
    Timing corrected;
  };
  const std::vector<Case> cases{
      {"new", {ahead, ahead}, {ahead}, {now, now}},
      {"behind another of its key", {ahead, {}}, {ahead}, {now, {}}},
      {"next of its key", {earlier, ahead}, {earlier}, {earlier, now}},
      {"leased", {earlier, ahead + 90s}, {earlier, {}, true}, {earlier, now + 90s}},
      {"failed", {earlier, ahead + 2h}, {earlier, ahead}, {earlier, now + 2h}},
      {"failed since", {now, now + 26h}, {ahead, now}, {now, now + 26h}},
      {"leased since", {now, now + 90s}, {now + 88s, now + 88s, true}, {now, now + 90s}},
      {"leased for longer by another relay", {now, now + 30min}, {now, {}, true}, {now, now + 30min}},
      {"paused for longer than the step", {earlier, ahead + 40h}, {earlier, ahead}, {earlier, ahead + 40h}},
      {"put off", {ahead, ahead}, {earlier}, {ahead, ahead}},
      {"put off past the step", {ahead + 1h, ahead + 1h}, {ahead}, {ahead + 1h, ahead + 1h}},
      {"paused by a clock that is right", {now, now + 2h}, {now, now}, {now, now + 2h}},
  };
  for (const auto& [name, stored, history, corrected] : cases) {
    EXPECT_EQ(correct_timing(stored, history, 90s, now), corrected) << name;
    EXPECT_EQ(correct_timing(corrected, history, 90s, now), corrected) << name;
  }
}

TEST(JsonMembers, OnlyAnObjectsOwnMemberIsFound) {
  EXPECT_EQ(short_member(R"({"data":{"id":"inner"},"note":"\"id\":\"quoted\"}","id":"own"})", "id"), "own");
  EXPECT_EQ(short_member(R"({"list":[{"id":1}]})", "id"), "");
  EXPECT_EQ(short_member(R"({"id":"first","\u0069d":"l\u0061st"})", "id"), "last");
  EXPECT_EQ(short_member(R"({"id" : 9007199254740993 })", "id"), "9007199254740993");
  EXPECT_EQ(short_member(R"({"id":{}})", "id"), "");
  EXPECT_EQ(short_member(R"({"id":"cut",)", "id"), "");
  EXPECT_EQ(short_member(R"(["id","array"])", "id"), "");
}

TEST(ClockWatch, ASlowReadingIsNoStep) {
  using namespace std::chrono_literals;
  const Time start{1'000'000h};
  ClockWatch watch;
  watch.observe(start, start);
  watch.observe(start + 1s, start + 61s, 60s);
  EXPECT_EQ(watch.set_back_by(), 0s);
  watch.observe(start + 2s, start + 62s, 1ms);
  EXPECT_EQ(watch.set_back_by(), 60s);
}

TEST(ClockWatch, AStepIsDoubtedForADayAndDriftIsNot) {
  const Time start{1'000h};
  ClockWatch watch;
  for (int minute = 0; minute <= 60; ++minute) watch.observe(start + (minute * 61s), start + (minute * 60s));
  EXPECT_EQ(watch.step(), 0s);

  const Time steady = start + 1h;
  const Time right = steady + 60s;
  watch.observe(right + 25h, steady);
  EXPECT_EQ(watch.step(), 25h);
  EXPECT_EQ(watch.latest(steady), right + ClockWatch::tolerance);
  watch.observe(right + 25h + 23h, steady + 23h);
  EXPECT_EQ(watch.step(), 25h);
  watch.observe(right + 25h + 24h, steady + 24h);
  EXPECT_EQ(watch.step(), 0s);
  EXPECT_EQ(watch.set_back_by(), 0s);
}

TEST(ClockWatch, AStepThatIsUndoneLeavesNoDoubt) {
  const Time now{1'000h};
  ClockWatch watch;
  watch.observe(now, now);
  watch.observe(now - 700h, now);
  EXPECT_EQ(watch.earliest(now), now - ClockWatch::tolerance);
  EXPECT_EQ(watch.set_back_by(), 700h);
  watch.observe(now + 1s, now + 1s);
  EXPECT_EQ(watch.step(), 0s);
}

TEST(ClockWatch, AClockThatDiffersFromTheStartIsDoubtedButWasNotSetBack) {
  const Time now{1'000h};
  ClockWatch watch;
  watch.expect(now, now);
  watch.observe(now - 1h, now);
  EXPECT_EQ(watch.step(), -1h);
  EXPECT_EQ(watch.set_back_by(), 0s);
}

constexpr std::int64_t megabyte = 1 << 20;

/// Adds records of a megabyte until one is refused, and says why.
LedgerSpace::Verdict fill(LedgerSpace& space, const std::function<Writer(std::uint64_t)>& writer, Time now = {}) {
  for (std::uint64_t i = 0;; ++i) {
    const auto verdict = space.judge(writer(i), megabyte, now);
    if (verdict != LedgerSpace::Verdict::fits) return verdict;
    space.add(writer(i), megabyte, 24h, now);
  }
}

TEST(LedgerSpace, WhoeverFillsItIsStoppedFirst) {
  using enum LedgerSpace::Verdict;
  LedgerSpace space;
  space.measured(0, 900 * megabyte);
  const auto used_megabytes = [&] { return static_cast<double>(space.used()) / megabyte; };

  EXPECT_EQ(fill(space, [](auto) { return Writer{1, 1}; }), over_share);
  EXPECT_NEAR(used_megabytes(), 600, 2);
  EXPECT_EQ(fill(space, [](auto i) { return Writer{1, i + 2}; }), over_share);
  EXPECT_NEAR(used_megabytes(), 800, 2);

  const Writer other{2, 5'000};
  EXPECT_EQ(space.judge(other, 1'000, {}), fits);
  EXPECT_TRUE(space.takes_reply(other, 9 * megabyte, {}));
  EXPECT_FALSE(space.takes_reply({1, 1}, megabyte, {}));
  EXPECT_TRUE(space.takes_reply({1, 1}, 1'000, {}));

  EXPECT_EQ(fill(space, [](auto i) { return Writer{i + 10, i + 6'000}; }), full);
  EXPECT_EQ(space.used(), space.size());
}

TEST(LedgerSpace, ANewShareAfterEachRestartStillLeavesRoom) {
  std::int64_t used = 0;
  for (int start = 0; start < 10; ++start) {
    LedgerSpace space;
    space.measured(used, 9'000 * megabyte);
    fill(space, [](auto i) { return Writer{1, i}; });
    used = space.used();
  }
  EXPECT_LT(used, 8'990 * megabyte);
}

TEST(LedgerSpace, RequestsUnderWayCountAgainstTheirWriterAlone) {
  LedgerSpace space;
  space.measured(0, 30 * megabyte);
  int running = 0;
  for (; space.judge({1, 1}, 300, {}) == LedgerSpace::Verdict::fits; ++running) space.add_running({1, 1}, 1);
  EXPECT_NEAR(running, 320, 2);
  EXPECT_EQ(space.judge({2, 2}, 300, {}), LedgerSpace::Verdict::fits);
  space.add_running({1, 1}, -running);
  EXPECT_EQ(space.judge({1, 1}, 300, {}), LedgerSpace::Verdict::fits);
}

TEST(LedgerSpace, AShareComesBackAsRecordsExpire) {
  LedgerSpace space;
  space.measured(0, 900 * megabyte);
  fill(space, [](auto) { return Writer{1, 1}; });
  EXPECT_EQ(space.judge({1, 1}, megabyte, Time{24h}), LedgerSpace::Verdict::fits);
}

}  // namespace
}  // namespace semel::rules
