#include "rules/keyed_request.hpp"

#include <algorithm>

#include "base/assert.hpp"

namespace semel::rules {
namespace {

using namespace std::chrono_literals;
using action::Answer;

/// A duplicate has to poll, since the first request may be running on another instance.
constexpr Duration first_duplicate_poll = 4ms;
constexpr Duration longest_duplicate_poll = 100ms;
/// Some frameworks commit just after they have replied.
constexpr Duration receipt_timeout = 2s;
constexpr Duration first_receipt_poll = 1ms;
constexpr Duration longest_receipt_poll = 250ms;
constexpr Duration settle_retry_interval = 250ms;

bool is_success(int status) { return status / 100 == 2; }

}  // namespace

Action KeyedRequest::next(const Event& event, Time now) {
  now_ = now;
  return std::visit([this](const auto& each) { return on(each); }, event);
}

// The claim.

Action KeyedRequest::on(event::Claimed /*claimed*/) {
  expect(State::claiming);
  assert_that(!has_key_, "a keyed request is sent at most once");
  has_key_ = true;
  return enter(State::sending, action::Send{});
}

Action KeyedRequest::on(event::Found found) {
  expect(State::claiming);
  switch (found.state) {
    case KeyState::running: return await_first_request();
    case KeyState::finished: return answer(Answer::replay);
    case KeyState::not_kept: return answer(Answer::reply_not_kept);
    case KeyState::unknown:
    case KeyState::repeatable: break;
  }
  return answer(Answer::outcome_unknown);
}

Action KeyedRequest::on(event::Refused /*refused*/) {
  expect(State::claiming);
  return answer(Answer::refusal);
}

Action KeyedRequest::await_first_request() {
  if (!poll_deadline_) poll_deadline_ = now_ + policy_.duplicate_wait;
  if (now_ >= *poll_deadline_) return answer(Answer::in_flight);
  poll_interval_ = std::clamp(poll_interval_ * 2, first_duplicate_poll, longest_duplicate_poll);
  return pause(State::awaiting_first_request, std::min(now_ + poll_interval_, *poll_deadline_));
}

// The upstream.

Action KeyedRequest::on(event::Sent /*sent*/) {
  expect(State::sending);
  return enter(State::awaiting_head, action::Receive{});
}

Action KeyedRequest::on(event::NotSent /*not_sent*/) {
  assert_that(state_ == State::sending || state_ == State::awaiting_head, "a request that has a reply was sent");
  planned_answer_ = Answer::upstream_unreachable;
  return settle(Resolution::release);
}

Action KeyedRequest::on(event::HeadArrived head) {
  expect(State::awaiting_head);
  status_ = head.status;
  reply_is_lost_ = false;
  // An application may commit while it writes its reply, so a transactional one is read to its end in any case.
  resolution_ = policy_.transactional ? Resolution::finished : resolution_for(status_, policy_.replies);
  if (resolution_ != Resolution::finished) return settle(resolution_);
  state_ = State::awaiting_body;
  if (head.too_large) return on(event::BodyArrived{.too_large = true});
  return action::Receive{};
}

Action KeyedRequest::on(event::BodyArrived body) {
  expect(State::awaiting_body);
  reply_is_lost_ = false;
  if (policy_.transactional) return conclude_transaction(!body.too_large);
  return settle(body.too_large ? Resolution::not_kept : Resolution::finished);
}

Action KeyedRequest::on(event::ReplyLost lost) {
  assert_that(state_ == State::awaiting_head || state_ == State::awaiting_body, "a reply is lost while it is awaited");
  reply_is_lost_ = true;
  if (policy_.transactional) return conclude_transaction(false);
  if (has_answered_) {
    resolution_ = Resolution::unknown;
    return go_on_without_client();
  }
  if (policy_.replies.repeatable) {
    planned_answer_ = Answer::upstream_failed;
    return settle(Resolution::repeatable);
  }
  reply_may_come_ = lost.may_still_come;
  planned_answer_ = Answer::reply_lost;
  return settle(Resolution::unknown);
}

// The settlement.

Action KeyedRequest::settle(Resolution resolution) {
  assert_that(has_key_, "only a request that has claimed its key settles it");
  // In transactional mode, the fence sees to that.
  const bool was_refused = status_ != 0 && resolution_for(status_, policy_.replies) == Resolution::release;
  const bool had_no_effect = policy_.transactional || was_refused || planned_answer_ == Answer::upstream_unreachable;
  assert_that(resolution != Resolution::release || had_no_effect, "a key is released only if it has had no effect");

  resolution_ = resolution;
  const bool keeps_status = !reply_is_lost_ && resolution != Resolution::release && closes_fence(resolution);
  return enter(State::settling, action::Settle{resolution, keeps_status ? status_ : 0});
}

Action KeyedRequest::on(event::Settled settled) {
  expect(State::settling);
  result_ = settled.result;
  if (has_answered_) return go_on_without_client();
  if (policy_.transactional && planned_answer_ != Answer::upstream_unreachable) return await_receipt();
  if (resolution_ == Resolution::finished && !is_settled()) return answer(Answer::reply_not_stored);
  return answer(planned_answer_);
}

Action KeyedRequest::on(event::Woke woke) {
  stopping_ = woke.stopping;
  if (state_ == State::awaiting_first_request) {
    return woke.client_left || stopping_ ? answer(Answer::in_flight) : enter(State::claiming, action::Claim{});
  }
  assert_that(state_ == State::awaiting_receipt || state_ == State::awaiting_ledger, "only a pause ends");
  return settle(resolution_);
}

// Transactional mode, in which the ledger and not the reply tells what has happened.

Action KeyedRequest::conclude_transaction(bool is_whole) {
  poll_deadline_ = now_ + receipt_timeout;
  poll_interval_ = {};
  const bool is_redirect = status_ / 100 == 3;
  const bool is_refusal = status_ / 100 == 4;
  const bool is_remembered =
      is_whole && (is_redirect || is_refusal) && resolution_for(status_, policy_.replies) != Resolution::release;
  without_receipt_ = is_remembered ? Resolution::finished : Resolution::unknown;
  // A redirect may stand for a success or for a refusal. With no receipt it is replayed, which is safe for both.
  if (is_success(status_) || (is_remembered && is_redirect)) return settle(Resolution::look_for_receipt);
  return settle(is_remembered ? Resolution::finished : Resolution::release);
}

Action KeyedRequest::await_receipt() {
  const bool is_open = !is_settled() && result_ != SettleResult::failed;
  if (is_open && now_ < *poll_deadline_ && !stopping_) {
    poll_interval_ = std::clamp(poll_interval_ * 2, first_receipt_poll, longest_receipt_poll);
    return pause(State::awaiting_receipt, std::min(now_ + poll_interval_, *poll_deadline_));
  }
  if (!is_settled() && resolution_ == Resolution::look_for_receipt) {
    resolution_ = without_receipt_;
    if (is_open) return settle(resolution_);
  }
  return answer(answer_for_transaction());
}

Answer KeyedRequest::answer_for_transaction() const {
  switch (result_) {
    case SettleResult::receipt_found: return Answer::receipt;
    case SettleResult::failed: return Answer::reply_not_stored;
    case SettleResult::superseded:
    case SettleResult::no_receipt:
    case SettleResult::committing: return Answer::in_flight;
    case SettleResult::applied: break;
  }
  if (is_success(status_)) return Answer::receipt_missing;
  return reply_is_lost_ ? Answer::fenced_off : Answer::reply;
}

// The answer, and what is left after it.

Action KeyedRequest::answer(Answer answer) {
  assert_that(!has_answered_, "a client gets one answer");
  assert_that(answer != Answer::reply || resolution_ != Resolution::finished || is_settled(),
              "a reply is stored before its client gets it");
  has_answered_ = true;
  return enter(State::answering, answer);
}

Action KeyedRequest::on(event::Answered /*answered*/) {
  expect(State::answering);
  if (!reply_may_come_) return go_on_without_client();
  return enter(status_ == 0 ? State::awaiting_head : State::awaiting_body, action::Receive{});
}

Action KeyedRequest::go_on_without_client() {
  const bool is_done = !has_key_ || is_settled();
  if (is_done || stopping_) return enter(State::ended, action::End{.unsettled = !is_done});
  return pause(State::awaiting_ledger, now_ + settle_retry_interval);
}

Action KeyedRequest::pause(State state, Time until) { return enter(state, action::Pause{until}); }

Action KeyedRequest::enter(State state, Action action) {
  state_ = state;
  return action;
}

void KeyedRequest::expect(State state) const {
  assert_that(state_ == state, "a keyed request hears only what its last action can lead to");
}

}  // namespace semel::rules
