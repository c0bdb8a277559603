#pragma once

// What the client of a keyed request gets, when that is not simply the upstream's reply.

#include "gateway/request.hpp"

namespace semel::gateway {

void send_replay(Request& request, ledger::StoredReply reply);
/// Answers a transactional request for the first time. `upstream`, unless it is null, adds the headers that a receipt
/// does not keep, such as cookies.
void send_receipt(Request& request, ledger::StoredReply receipt, const http::Headers* upstream);

Problem still_in_flight();
Problem reply_not_kept(int status);
Problem reply_not_stored();
Problem outcome_unknown();
Problem receipt_missing();
/// `failure` is the upstream's problem.
Problem fenced_off(Problem failure);

}  // namespace semel::gateway
