#include "gateway/keys/answers.hpp"

#include "gateway/limits/rate_limit_headers.hpp"
#include "gateway/responses/cors.hpp"
#include "gateway/responses/respond.hpp"
#include "http/stored.hpp"

namespace semel::gateway {
namespace {

void send_stored(Request& request, http::ResponseHead head, std::string body) {
  if (head.status >= 500) forbid_retry(head.headers);
  add_gateway_headers(head, request);
  // A receipt, or an operator's reply, has no CORS headers of the application's.
  allow_origin(head.headers, request);
  request.stream.respond(std::move(head), std::move(body));
}

bool describes_body(std::string_view name) {
  constexpr std::array<std::string_view, 5> names{"Content-Type", "Content-Encoding", "Content-Digest", "Content-MD5",
                                                  "ETag"};
  return std::ranges::any_of(names, [&](std::string_view each) { return iequals(each, name); });
}

}  // namespace

void send_replay(Request& request, ledger::StoredReply reply) {
  request.outcome = "replayed";
  http::ResponseHead head{reply.status, http::headers_from_stored(reply.headers)};
  head.headers.add("Idempotent-Replayed", "true");
  send_stored(request, std::move(head), std::move(reply.body));
}

void send_receipt(Request& request, ledger::StoredReply receipt, const http::Headers* upstream) {
  http::ResponseHead head{receipt.status, http::headers_from_stored(receipt.headers)};
  if (upstream != nullptr) {
    head.headers.add_all(upstream->without([&](std::string_view name) {
      return describes_body(name) || is_x_rate_limit_header(name) || head.headers.has(name);
    }));
  }
  send_stored(request, std::move(head), std::move(receipt.body));
}

Problem still_in_flight() {
  return {409, "IDEMPOTENT_IN_FLIGHT", "A request with this key is still running. Try again with the same key.",
          Problem::Retry::later};
}

Problem reply_not_kept(int status) {
  return {409, "IDEMPOTENT_REPLY_NOT_KEPT",
          concat("The request has run and was answered ", status,
                 ", but the reply was too large to keep. Read its result from the API."),
          Problem::Retry::never};
}

Problem reply_not_stored() {
  return {503, "LEDGER_UNAVAILABLE",
          "The request was sent, but its outcome cannot be stored yet. Try again with the same key.",
          Problem::Retry::later};
}

Problem outcome_unknown() {
  return {409, "IDEMPOTENT_OUTCOME_UNKNOWN",
          "The request was sent, but no reply came, so it may or may not have taken effect. Do not send it under a new "
          "key: ask the API's operator to settle this one.",
          Problem::Retry::never};
}

Problem receipt_missing() {
  auto problem = outcome_unknown();
  problem.detail =
      "The API reported success but committed no receipt, which is a fault of the API. Do not send the request under "
      "a new key: ask the API's operator to settle this one.";
  return problem;
}

Problem fenced_off(Problem failure) {
  failure.detail = "The API gave no reply, and the request did not take effect. Try again with the same key.";
  failure.retry = Problem::Retry::later;
  return failure;
}

}  // namespace semel::gateway
