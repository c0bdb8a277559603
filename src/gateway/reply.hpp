#pragma once

#include <optional>
#include <string_view>

#include "gateway/request.hpp"

namespace semel::gateway {

/// Whether Semel tells clients not to retry, in place of whatever the upstream says on that.
enum class RetryAdvice : std::uint8_t { upstreams, do_not_retry };

/// Writes the head of the upstream's reply, with Semel's own fields, up to where its length belongs.
void begin_upstream_reply(Request& request, const http::Head& reply, RetryAdvice advice = RetryAdvice::upstreams);

/// The fields of the upstream's reply that a replay may repeat.
std::string storable_fields(const http::Head& reply, const config::IdempotencySettings& settings);

void send_replay(Request& request, ledger::StoredReply reply);

/// Answers a transactional request for the first time. `upstream` adds the fields that a receipt does not keep, such as
/// cookies.
void send_receipt(Request& request, ledger::StoredReply receipt, const http::Head* upstream);

/// If another reply has already begun, this one is only logged, and the connection is cut.
void send_problem(Request& request, const Problem& problem);

/// Nothing is sent for this one.
Problem client_left();
/// For a claim or a webhook that the ledger did not take. `consequence` says what the client may do.
Problem not_recorded(const ledger::Operation& operation, std::string_view consequence);

std::string problem_json(const Problem& problem);
Problem problem_for(const http::Fault& fault);

}  // namespace semel::gateway
