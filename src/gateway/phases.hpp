#pragma once

// A request's phases, in their order. One that gives a Refusal ends the request.

#include "gateway/request.hpp"
#include "http/task.hpp"

namespace semel::gateway {

/// Finds the client's address and the route.
Refusal find_route(Request& request);

/// Fills in the identity. Bad credentials refuse nothing yet, so that limits still count those who try them.
http::Task<> identify(Request& request);

/// Gives the request a place among those under way, unless its caller has had its share.
Refusal take_place(Request& request);

/// Charges every limit or none, waiting where a limit allows it. `admission` holds the request's concurrent slots.
http::Task<Refusal> apply_limits(Request& request, std::span<const std::size_t> limits, Admission& admission);

/// All the rest for a webhook route: verifies, applies limits, stores the event and answers.
http::Task<Refusal> accept_webhook(Request& request, Admission& admission);

Refusal require_identity(const Request& request);

/// Whether the request has, or must have, an idempotency key.
bool is_keyed(const Request& request);
/// Claims the key, forwards and records, or answers from the record.
http::Task<Refusal> forward_once(Request& request);
/// Streams the request up and the reply down.
http::Task<Refusal> forward(Request& request);

void write_access_log(const Request& request, Time started);

}  // namespace semel::gateway
