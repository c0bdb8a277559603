#pragma once

#include <memory>

#include "gateway/keys/claimant.hpp"
#include "gateway/keys/recorder.hpp"

namespace semel::gateway {

/// Does what a rules::KeyedRequest asks for, and tells it what came of that. It decides nothing itself, and does not
/// depend on the client staying.
class KeyedDriver {
 public:
  /// The request has its key, and holds its body.
  explicit KeyedDriver(Request& request);

  /// Gives the client's answer if that is a problem, and otherwise has sent it. The request is not used after this.
  io::Task<Refusal> run_until_answered();
  bool has_ended() const { return std::holds_alternative<rules::action::End>(action_); }

  /// Goes on, apart from the client's connection, until the end.
  static io::Detached finish(std::unique_ptr<KeyedDriver> driver, FairShare::Hold place);

 private:
  io::Task<rules::Event> perform_action();
  void advance(const rules::Event& event);

  // One for each action.
  io::Task<rules::Event> claim();
  io::Task<rules::Event> send();
  io::Task<rules::Event> receive_head();
  io::Task<rules::Event> receive_body();
  io::Task<rules::Event> pause(Time until);
  io::Task<rules::Event> settle(rules::action::Settle settle);
  io::Task<rules::Event> answer(rules::action::Answer answer);

  void add_attempt_headers(http::Headers& headers) const;
  /// When the upstream will have been silent for too long, if it has had the chance to speak since then.
  Time silence_ends(Time since) const;
  rules::Event reply_lost(const Error& error);
  bool has_room_to_listen_on() const;
  void prepare_head();
  io::Task<Refusal> send_reply();
  std::string name_of_key() const;

  /// Null once the client has been answered.
  Request* request_;
  io::Signal* signal_;
  Services& services_;
  std::shared_ptr<const Plan> plan_;
  const config::RouteSettings& route_;

  rules::KeyedRequest machine_;
  rules::Action action_ = rules::action::Claim{};

  std::optional<Claimant> claimant_;
  http::Call call_;
  Recorder recorder_;
  ledger::Settlement settlement_;
  bool has_head_ = false;
  /// The claim's refusal, or the upstream's failure, until the machine has chosen the answer.
  Refusal problem_;
  /// For a reply that comes after the client's answer.
  Time late_deadline_;
  /// Whether it counts among the thread's awaited late replies.
  bool listens_on_ = false;
};

}  // namespace semel::gateway
