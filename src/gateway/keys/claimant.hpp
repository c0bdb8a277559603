#pragma once

#include "gateway/request.hpp"

namespace semel::gateway {

/// Asks the ledger for a request's key. The request holds its body.
class Claimant {
 public:
  explicit Claimant(Request& request) : request_(request), reply_share_(request.services.capacity(), request.caller) {}

  /// Takes the key, or finds its record of the same request. It may be called again while that says `running`.
  io::Task<Refusal> claim();

  /// None if the key has been taken.
  std::optional<ledger::Claim::Record>& found() { return claim_.found; }
  const ledger::Operation& operation() const { return claim_; }

 private:
  Refusal prepare();
  io::Task<Refusal> ask(ledger::Claim& claim);
  io::Task<Refusal> look_under_former_tenant();

  Request& request_;
  /// For a stored reply.
  BufferShare reply_share_;
  ledger::Claim claim_;
  bool is_prepared_ = false;
};

}  // namespace semel::gateway
