#include "semel/budget.hpp"

#include <deque>

#include "counters.hpp"

namespace semel {
namespace {

class Budgets : public testing::Test {
 protected:
  struct Call {
    Call(Budget& budget, const LlmCall& call) : reservation(budget, call, admission), status(decide(admission)) {
      if (status == Admission::Status::admitted) reservation.begin();
    }
    Admission admission;
    Reservation reservation;
    Admission::Status status;
  };

  static std::int64_t left(const Budget& budget, std::size_t rate = 0) { return budget.balances().at(rate).remaining; }

  ManualClock clock{Time{500'000h}};
  LimiterOptions options = on_store(&clock);
  BudgetLimits limits{.tokens = {Limit::sliding(6'000, 1min)}};
  Budget openai{limits, options};
};

TEST_F(Budgets, OpenAiChargesTheLargerOfCapAndPromptAndGivesNothingBack) {
  Call(openai, {.characters = 400, .max_output = 900}).reservation.settle({.input = 100, .output = 1});
  EXPECT_EQ(left(openai), 5'000);
  Call(openai, {.characters = 4'000, .max_output = 900}).reservation.cancel();
  Call(openai, {.characters = 4'000}).reservation.settle({.input = 1'000, .output = 1});
  EXPECT_EQ(left(openai), 4'000);
  EXPECT_EQ(Call(openai, {.max_output = 6'001}).admission.decision(0).verdict, Verdict::never_fits);
  EXPECT_EQ(Call(openai, {.max_output = 6'000}).status, Admission::Status::waiting);
}

TEST_F(Budgets, AnthropicChargesWhatWasUsedButNoCacheRead) {
  const std::vector rate{Limit::sliding(6'000, 1min)};
  Budget budget({.provider = LlmProvider::anthropic, .input_tokens = rate, .output_tokens = rate}, on_store(&clock));
  Call call(budget, {.characters = 900'000, .max_output = 64'000, .uses_cache = true});
  ASSERT_EQ(call.status, Admission::Status::admitted);
  call.reservation.settle({.input = 100, .output = 300, .cache_reads = 200'000, .cache_writes = 800});
  EXPECT_EQ(std::pair(left(budget, 0), left(budget, 1)), std::pair(5'000L, 5'600L));
}

TEST_F(Budgets, ASuccessorKnowsTheUsualOutput) {
  // From 512, an eighth of the way to each reply's output.
  Call(openai, {.max_output = 100}).reservation.settle({.input = 1, .output = 0});
  Budget next(limits, options, &openai);
  const Call unbounded(next, {.characters = 4});
  EXPECT_EQ(left(next), 5'900 - 100 - (2 * 448));
}

TEST_F(Budgets, RepliesThatTellOfOneShortfallTakeItOnce) {
  std::deque<Call> calls;
  while (calls.size() < 12) calls.emplace_back(openai, LlmCall{.max_output = 100});
  for (int provider_has = 4'999; auto& call : calls) {
    const auto text = std::to_string(provider_has -= 100);
    call.reservation.observe(200, [&](std::string_view /*name*/) { return std::string_view(text); });
    (void)left(openai);
  }
  // The calls, what someone else used, and the fifth that is left to them. The first replies lower it a little
  // more.
  EXPECT_NEAR(static_cast<double>(left(openai)), 5'900 - 1'200 - 1'000 - 1'200, 200);
}

TEST_F(Budgets, AProvidersRefusalPausesIt) {
  Call(openai, {.max_output = 1}).reservation.observe(429, [](std::string_view name) {
    return name == "retry-after" ? "7" : "";
  });
  EXPECT_EQ(std::chrono::round<std::chrono::seconds>(Call(openai, {.max_output = 1}).admission.decision(0).retry_after),
            7s);
}

using SharedBudgets = Budgets;

TEST_F(SharedBudgets, ALargeCallIsNotStarvedByAnotherProcess) {
  Budget other(limits, options);
  EXPECT_EQ(Call(other, {.max_output = 5'900}).status, Admission::Status::admitted);
  Call large(openai, {.max_output = 1'000});
  for (int second = 0; second < 25 && decide(large.admission) == Admission::Status::waiting; ++second) {
    clock.advance(1s);
    const Call small(other, {.max_output = 90});
  }
  EXPECT_EQ(decide(large.admission), Admission::Status::admitted);
  EXPECT_LT(left(other), 200);
}

TEST(LlmCalls, AreReadFromTheBody) {
  const auto call = LlmCall::read(
      R"({"model":"m","n":2,"max_tokens":5.0,"stream":true,"x":[{"model":"ab","max_tokens":"", "data":")" +
      std::string(99'999, 'A') + R"("}]})");
  EXPECT_EQ(std::tuple(call.model, call.max_output, call.streams, call.characters), std::tuple("m", 10, true, 4'021));
  EXPECT_EQ(LlmCall::read(R"({"a":")" + std::string(400, 'a') + R"(\"\n\\","b":"\""})").characters, 404);
  EXPECT_EQ(LlmCall::read(R"({"a":"\ud83d","max_tokens":"9"})").max_output, 9);
  EXPECT_FALSE(LlmCall::read(R"({"stream_options":{"include_usage":true},"stream_options":{}})").asks_for_usage);
  EXPECT_EQ(LlmCall::read(R"({"max_tokens":0e1002})").max_output, 0);
  EXPECT_EQ(LlmCall::read(R"({"model":"m")").model, "");
}

RC_GTEST_PROP(LlmCalls, UsageIsFoundAndHiddenHoweverTheStreamIsCut, ()) {
  const std::string text = R"(data: {"choices":[{"usage":{"prompt_tokens":1},"text":"\"usage\":null"}])";
  const std::string stream = text + ",\"usage\":null}\r\n\r\n: ping\n\n" +
                             R"(data: {"choices":[],"usage":{"prompt_tokens":12,"completion_tokens":34}})" +
                             "\n\ndata: [DONE]\n\n";
  UsageReader reader(UsageReader::Form::events_without_usage);
  std::string passed;
  for (std::string_view rest = stream; !rest.empty();) {
    const auto piece = rest.substr(0, pick(1, 40));
    passed += reader.read(piece);
    rest.remove_prefix(piece.size());
  }
  RC_ASSERT(!reader.usage().final);
  passed += reader.read({});
  RC_ASSERT(passed == text + "}\r\n\r\n: ping\n\ndata: [DONE]\n\n");
  RC_ASSERT(reader.usage().total() == 46);
}

}  // namespace
}  // namespace semel
