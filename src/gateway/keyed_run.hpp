#pragma once

#include <memory>
#include <string>

#include "gateway/buffer_share.hpp"
#include "gateway/request.hpp"
#include "http/call.hpp"

namespace semel::gateway {

/// What happens between a key's claim and its settlement. It does not depend on the client staying.
class KeyedRun {
 public:
  KeyedRun(const Request& request, const ledger::Claim& claim);

  /// Sends the request, records the outcome, and only then answers the client. It releases the body's share once it is
  /// sent.
  http::Task<Refusal> execute(Request& request, std::string body, BufferShare& body_share);

  /// Goes on, apart from the client's connection, with whatever `execute` had to leave: a reply that may still come, or
  /// an outcome that the ledger could not take.
  static http::Detached finish(std::unique_ptr<KeyedRun> run, FairShare::Hold place);
  bool finished() const { return settled_ && !reply_may_come_; }

 private:
  enum class Reception : std::uint8_t {
    incomplete,
    /// More has come, and there is no memory for it now.
    paused,
    /// The whole reply is in the settlement.
    whole,
    /// The settlement is known, and the reply is not part of it.
    not_stored,
    lost,
  };

  /// Receives until the reply has ended, or the upstream has been silent for `silence`.
  http::Task<Reception> await_reply(Request* listener, http::Signal& signal, Duration silence);
  Reception receive(Request* listener);
  bool make_room_for_input();
  void take_head(Request* listener);
  http::Task<bool> settle();
  http::Task<Refusal> pass_on(Request& request, std::string received);
  bool has_room_to_listen_on() const;
  http::Task<Refusal> give_up(Request& request, Reception reception);
  void begin_reply(Request& request);

  // For transactional mode, in which the ledger and not the reply tells what happened.
  void append_attempt_fields(std::string& head) const;
  http::Task<> await_transaction(http::Signal& signal, rules::KeyState without_receipt);
  void report_missing_receipt() const;
  http::Task<Refusal> conclude_transaction(Request& request, Reception reception);

  Services& services_;
  std::shared_ptr<const Plan> plan_;
  const config::RouteSettings& route_;
  http::Call call_;
  BufferShare share_;
  /// The reply so far, and the state that it calls for.
  ledger::Settlement settlement_;
  bool has_head_ = false;
  bool streaming_ = false;
  bool settled_ = false;
  bool reply_may_come_ = false;
};

Problem outcome_unknown();
Problem still_in_flight();
Problem reply_not_stored();

std::string name_of(const ledger::Attempt& attempt);

}  // namespace semel::gateway
