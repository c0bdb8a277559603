#pragma once

// A request's phases, in their order. One that gives a Refusal ends the request. Metering, in llm/, has the phases that
// only a call to an LLM goes through.

#include "gateway/request.hpp"

namespace semel::gateway {

/// Finds the client's address and the route.
Refusal find_route(Request& request);

/// All the rest for a webhook route: verifies, applies limits, stores the event and answers.
io::Task<Refusal> accept_webhook(Request& request);

/// Fills in the identity. Bad credentials refuse nothing yet, so that limits still count those who try them.
io::Task<> identify(Request& request);

/// Gives the request a place among those under way, unless its caller has had its share.
Refusal take_place(Request& request);

/// Adds these limits, which are indexes into the plan's, to the request's charges.
void add_limits(Request& request, std::span<const std::size_t> limits);
/// Makes every charge or none, and waits where a limit allows that.
io::Task<Refusal> admit(Request& request);

Refusal require_identity(const Request& request);

/// Whether the request has, or must have, an idempotency key.
bool is_keyed(const Request& request);
/// Claims the key, forwards and records, or answers from the record.
io::Task<Refusal> forward_once(Request& request);
/// Streams the request up and the response down.
io::Task<Refusal> forward(Request& request);

void write_access_log(const Request& request, Time started);

}  // namespace semel::gateway
