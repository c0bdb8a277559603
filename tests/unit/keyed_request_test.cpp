#include "rules/keyed_request.hpp"

#include <set>

#include "support.hpp"

namespace semel::rules {
namespace {

using action::Answer;

class KeyedRequestSteps : public testing::Test {
 protected:
  void begin(bool transactional = false) { machine.emplace(KeyedRequest::Policy{policy, transactional, 200ms}); }
  void send(bool transactional = false) {
    begin(transactional);
    next<action::Send>(event::Claimed{});
    next<action::Receive>(event::Sent{});
  }

  /// Fails unless the next action is of this kind.
  template <class Expected>
  Expected next(const Event& event) {
    return std::get<Expected>(machine->next(event, now));
  }
  Resolution settles(const Event& event) { return next<action::Settle>(event).resolution; }
  Answer answers(SettleResult result) { return next<Answer>(event::Settled{result}); }

  ReplyPolicy policy;
  Time now{1h};
  std::optional<KeyedRequest> machine;
};

TEST_F(KeyedRequestSteps, AReplyIsStoredAndOnlyThenSent) {
  send();
  next<action::Receive>(event::HeadArrived{201});
  const auto settle = next<action::Settle>(event::BodyArrived{});
  EXPECT_EQ(std::pair(settle.resolution, settle.status), std::pair(Resolution::finished, 201));
  EXPECT_EQ(answers(SettleResult::applied), Answer::reply);
  EXPECT_FALSE(next<action::End>(event::Answered{}).unsettled);
}

TEST_F(KeyedRequestSteps, AReplyThatCannotBeStoredIsWithheldAndStoredLater) {
  send();
  next<action::Receive>(event::HeadArrived{201});
  settles(event::BodyArrived{});
  EXPECT_EQ(answers(SettleResult::failed), Answer::reply_not_stored);
  EXPECT_EQ(next<action::Pause>(event::Answered{}).until, now + 250ms);
  EXPECT_EQ(settles(event::Woke{}), Resolution::finished);
  next<action::End>(event::Settled{SettleResult::applied});
}

TEST_F(KeyedRequestSteps, ALateReplySettlesAnUnknownKey) {
  send();
  EXPECT_EQ(settles(event::ReplyLost{.may_still_come = true}), Resolution::unknown);
  EXPECT_EQ(answers(SettleResult::applied), Answer::reply_lost);
  next<action::Receive>(event::Answered{});
  next<action::Receive>(event::HeadArrived{201});
  EXPECT_EQ(settles(event::BodyArrived{}), Resolution::finished);
  next<action::End>(event::Settled{SettleResult::applied});
}

TEST_F(KeyedRequestSteps, ADuplicateLooksOnceMoreAtItsDeadlineHoweverLateItWakes) {
  begin();
  EXPECT_EQ(next<action::Pause>(event::Found{KeyState::running}).until, now + 4ms);
  now += 1s;
  next<action::Claim>(event::Woke{});
  EXPECT_EQ(next<Answer>(event::Found{KeyState::running}), Answer::in_flight);
}

TEST_F(KeyedRequestSteps, ASuccessWithoutAReceiptTurnsUnknownAfterTwoSeconds) {
  send(true);
  next<action::Receive>(event::HeadArrived{200});
  EXPECT_EQ(settles(event::BodyArrived{}), Resolution::look_for_receipt);
  next<action::Pause>(event::Settled{SettleResult::no_receipt});
  now += 2s;
  EXPECT_EQ(settles(event::Woke{}), Resolution::look_for_receipt);
  EXPECT_EQ(settles(event::Settled{SettleResult::no_receipt}), Resolution::unknown);
  EXPECT_EQ(answers(SettleResult::applied), Answer::receipt_missing);
}

TEST_F(KeyedRequestSteps, AnEventOutOfTurnStopsTheProcess) {
  send();
  EXPECT_DEATH(machine->next(event::Claimed{}, now), "assertion failed");
}

/// Follows every sequence of events that a driver could report, and holds each to the promises.
class Explorer {
 public:
  explicit Explorer(const KeyedRequest::Policy& policy) : policy_(policy) {}

  void explore() { visit({KeyedRequest(policy_)}, action::Claim{}); }
  std::set<Answer> answers;

 private:
  /// After this many pauses the gateway stops, which has to end every path.
  static constexpr int max_pauses = 3;

  struct Path {
    KeyedRequest machine;
    Time now;
    int pauses = 0;
    int sends = 0;
    int status = 0;
    bool has_key = false;
    bool may_have_run = false;
    bool is_whole = false;
    std::optional<Answer> answer;
    Resolution resolution = Resolution::unknown;
    SettleResult result = SettleResult::failed;
  };

  void visit(Path path, const Action& action) {
    check(path, action);
    if (testing::Test::HasFailure()) return;
    for (const auto& event : events_after(path, action)) {
      auto next = path;
      note(next, event);
      const auto following = next.machine.next(event, next.now);
      visit(next, following);
    }
  }

  void check(Path& path, const Action& action) {
    if (std::holds_alternative<action::Send>(action)) {
      ++path.sends;
      ASSERT_TRUE(path.has_key && path.sends == 1);
    } else if (std::holds_alternative<action::Pause>(action)) {
      ++path.pauses;
      path.now += 900ms;
      ASSERT_LE(path.pauses, max_pauses + 2);
    } else if (const auto* settle = std::get_if<action::Settle>(&action)) {
      check_settlement(path, settle->resolution);
    } else if (const auto* answer = std::get_if<Answer>(&action)) {
      check_answer(path, *answer);
    } else if (const auto* end = std::get_if<action::End>(&action)) {
      ASSERT_TRUE(path.answer);
      ASSERT_EQ(end->unsettled, path.has_key && !ends_attempt(path.result));
      ASSERT_TRUE(!end->unsettled || path.pauses >= max_pauses);
    }
  }

  void check_settlement(Path& path, Resolution resolution) const {
    path.resolution = resolution;
    ASSERT_TRUE(path.has_key);
    if (resolution == Resolution::finished) {
      ASSERT_TRUE(path.is_whole);
    } else if (resolution == Resolution::release && path.may_have_run) {
      ASSERT_TRUE(policy_.transactional ? path.status / 100 != 2 : path.status == 400);
    } else if (resolution == Resolution::repeatable) {
      ASSERT_TRUE(policy_.replies.repeatable);
    }
  }

  void check_answer(Path& path, Answer answer) {
    ASSERT_FALSE(path.answer);
    path.answer = answer;
    answers.insert(answer);
    const bool is_fenced = path.result == SettleResult::applied && closes_fence(path.resolution);
    if (answer == Answer::upstream_unreachable) {
      ASSERT_FALSE(path.may_have_run);
    } else if (answer == Answer::receipt) {
      ASSERT_EQ(path.result, SettleResult::receipt_found);
    } else if (answer == Answer::fenced_off || (answer == Answer::reply && policy_.transactional)) {
      ASSERT_TRUE(is_fenced && path.status / 100 != 2);
    } else if (answer == Answer::reply && path.is_whole) {
      ASSERT_TRUE(ends_attempt(path.result));
    }
  }

  std::vector<Event> events_after(const Path& path, const Action& action) const {
    using namespace event;
    if (std::holds_alternative<action::Claim>(action)) {
      using enum KeyState;
      return {Claimed{},      Refused{},       Found{running},   Found{finished},
              Found{unknown}, Found{not_kept}, Found{repeatable}};
    }
    if (std::holds_alternative<action::Send>(action)) return {Sent{}, NotSent{}};
    if (std::holds_alternative<action::Receive>(action)) return receptions(path);
    if (std::holds_alternative<action::Pause>(action)) {
      const bool stopping = path.pauses >= max_pauses;
      return {Woke{false, stopping}, Woke{true, stopping}};
    }
    if (std::holds_alternative<action::Settle>(action)) return results(path.resolution);
    if (std::holds_alternative<Answer>(action)) return {Answered{}};
    return {};
  }

  static std::vector<Event> receptions(const Path& path) {
    using namespace event;
    std::vector<Event> events{ReplyLost{false}, ReplyLost{true}};
    if (path.status != 0) {
      events.insert(events.end(), {BodyArrived{false}, BodyArrived{true}});
      return events;
    }
    events.emplace_back(NotSent{});
    for (const int status : {201, 303, 400, 500}) {
      events.insert(events.end(), {HeadArrived{status}, HeadArrived{status, true}});
    }
    return events;
  }

  std::vector<Event> results(Resolution resolution) const {
    using enum SettleResult;
    using event::Settled;
    std::vector<Event> events{Settled{resolution == Resolution::look_for_receipt ? no_receipt : applied},
                              Settled{superseded}, Settled{failed}};
    if (policy_.transactional) events.insert(events.end(), {Settled{receipt_found}, Settled{committing}});
    return events;
  }

  static void note(Path& path, const Event& each) {
    using namespace event;
    if (std::holds_alternative<Claimed>(each)) path.has_key = true;
    if (std::holds_alternative<Sent>(each)) path.may_have_run = true;
    if (std::holds_alternative<NotSent>(each)) path.may_have_run = false;
    if (const auto* head = std::get_if<HeadArrived>(&each)) path.status = head->status;
    if (const auto* body = std::get_if<BodyArrived>(&each)) path.is_whole = !body->too_large;
    if (const auto* settled = std::get_if<Settled>(&each)) path.result = settled->result;
  }

  KeyedRequest::Policy policy_;
};

TEST(KeyedRequest, EverySequenceOfEventsKeepsThePromises) {
  std::set<Answer> answers;
  for (const auto* mode : {"guarded", "repeatable", "transactional"}) {
    for (const bool remember_refusals : {false, true}) {
      SCOPED_TRACE(mode);
      const ReplyPolicy replies{std::string_view(mode) == "repeatable", remember_refusals};
      Explorer explorer({replies, std::string_view(mode) == "transactional", 200ms});
      explorer.explore();
      answers.merge(explorer.answers);
    }
  }
  EXPECT_EQ(answers.size(), static_cast<std::size_t>(Answer::fenced_off) + 1);
}

}  // namespace
}  // namespace semel::rules
