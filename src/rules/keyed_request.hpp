#pragma once

#include <cstdint>
#include <variant>

#include "rules/keys.hpp"

namespace semel::rules {

/// What has happened, in answer to a KeyedRequest's last action.
namespace event {

// After Claim.

/// The key was free, and is now this request's.
struct Claimed {};
/// The key has a record of the same request.
struct Found {
  KeyState state;
};
/// The key is another request's, or the ledger has failed or has no room. The driver has the refusal.
struct Refused {};

// After Send and Receive.

/// The request is on its way.
struct Sent {};
/// The upstream has certainly got nothing of it.
struct NotSent {};
struct HeadArrived {
  int status;
  /// Its length says that the body is too large to keep.
  bool too_large = false;
};
/// The whole body has come, or else more of it than can be kept.
struct BodyArrived {
  bool too_large = false;
};
struct ReplyLost {
  /// The connection is silent and not broken, and there is room to go on listening.
  bool may_still_come = false;
};

// After Pause, Settle and Answer.

struct Woke {
  bool client_left = false;
  /// The gateway is stopping, and has no more time.
  bool stopping = false;
};
struct Settled {
  SettleResult result;
};
struct Answered {};

}  // namespace event

using Event =
    std::variant<event::Claimed, event::Found, event::Refused, event::Sent, event::NotSent, event::HeadArrived,
                 event::BodyArrived, event::ReplyLost, event::Woke, event::Settled, event::Answered>;

/// What the driver is to do next.
namespace action {

/// Takes the key in the ledger, or finds what it holds.
struct Claim {};
/// Sends the request to the upstream.
struct Send {};
/// Waits for the reply's head or, once that has been reported, for its body.
struct Receive {};
/// It may end early, if the client leaves or the gateway stops.
struct Pause {
  Time until;
};
struct Settle {
  Resolution resolution;
  /// To store with the key, or 0. A finished key gets the whole reply.
  int status = 0;
};

/// What the client gets.
enum class Answer : std::uint8_t {
  /// The one that came with event::Refused.
  refusal,

  // From the record that was found.
  replay,
  in_flight,
  reply_not_kept,
  outcome_unknown,

  // After this request has claimed the key.
  upstream_unreachable,
  /// The upstream's reply.
  reply,
  /// The ledger could not take the outcome.
  reply_not_stored,
  /// No reply came, and the key is unknown.
  reply_lost,
  /// No reply came, and the request may be sent again.
  upstream_failed,

  // In transactional mode.
  receipt,
  /// The application reported success without a receipt.
  receipt_missing,
  /// No reply came, and the attempt can no longer take effect.
  fenced_off,
};

struct End {
  /// The gateway is stopping before the ledger has taken the outcome.
  bool unsettled = false;
};

}  // namespace action

using Action = std::variant<action::Claim, action::Send, action::Receive, action::Pause, action::Settle, action::Answer,
                            action::End>;

/// All the decisions in the life of a request with an idempotency key, with no I/O and no clock. Its driver begins with
/// a Claim, and tells it what came of each action until it says End. Exactly one of the actions is an Answer. What
/// follows that needs no client: a late reply, or another try at settling.
///
/// It keeps three promises. The request is sent at most once, and only with the key claimed. A reply that retries will
/// get reaches the client only once it is stored. The key is released only if the request has had no effect.
class KeyedRequest {
 public:
  struct Policy {
    const ReplyPolicy& replies;
    /// The application stores the reply itself, with its effect.
    bool transactional = false;
    /// How long a duplicate waits for the first request's reply.
    Duration duplicate_wait{};
  };

  explicit KeyedRequest(const Policy& policy) : policy_(policy) {}

  /// An event that cannot follow the last action fails an assertion.
  Action next(const Event& event, Time now);

  /// Whether the reply that has begun to arrive is the key's last word, so that a retry cannot do better.
  bool reply_is_final() const { return resolution_ == Resolution::finished || resolution_ == Resolution::not_kept; }

 private:
  enum class State : std::uint8_t {
    claiming,
    awaiting_first_request,
    sending,
    awaiting_head,
    awaiting_body,
    settling,
    awaiting_receipt,
    answering,
    awaiting_ledger,
    ended,
  };

  Action on(event::Claimed claimed);
  Action on(event::Found found);
  Action on(event::Refused refused);
  Action on(event::Sent sent);
  Action on(event::NotSent not_sent);
  Action on(event::HeadArrived head);
  Action on(event::BodyArrived body);
  Action on(event::ReplyLost lost);
  Action on(event::Woke woke);
  Action on(event::Settled settled);
  Action on(event::Answered answered);

  Action await_first_request();
  Action conclude_transaction(bool is_whole);
  Action await_receipt();
  action::Answer answer_for_transaction() const;
  Action go_on_without_client();

  Action settle(Resolution resolution);
  Action answer(action::Answer answer);
  Action pause(State state, Time until);
  Action enter(State state, Action action);
  void expect(State state) const;
  bool is_settled() const { return ends_attempt(result_); }

  Policy policy_;
  State state_ = State::claiming;
  Time now_;

  bool has_key_ = false;
  bool has_answered_ = false;
  bool stopping_ = false;
  /// Of the reply, once its head has come.
  int status_ = 0;
  bool reply_is_lost_ = false;
  bool reply_may_come_ = false;
  /// What the ledger is to be told, and what it last said to that.
  Resolution resolution_ = Resolution::unknown;
  SettleResult result_ = SettleResult::failed;
  /// What the client gets once the ledger has been asked, unless a receipt decides.
  action::Answer planned_answer_ = action::Answer::reply;
  /// What a transactional key becomes if the receipt that it looks for does not come.
  Resolution without_receipt_ = Resolution::unknown;

  /// For looking again and again, at a duplicate's first request or for a receipt.
  std::optional<Time> poll_deadline_;
  Duration poll_interval_{};
};

}  // namespace semel::rules
