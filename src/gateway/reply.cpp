#include "gateway/reply.hpp"

#include "base/json.hpp"
#include "base/text.hpp"
#include "gateway/metering.hpp"

namespace semel::gateway {
namespace {

/// Stripe's clients obey the first, OpenAI's and Anthropic's the second.
constexpr std::string_view do_not_retry_fields = "Stripe-Should-Retry: false\r\nX-Should-Retry: false\r\n";

bool is_retry_advice(std::string_view name) {
  return iequals(name, "Stripe-Should-Retry") || iequals(name, "X-Should-Retry");
}

bool is_legacy_limit_field(std::string_view name) {
  return iequals(name, "X-RateLimit-Limit") || iequals(name, "X-RateLimit-Remaining") ||
         iequals(name, "X-RateLimit-Reset");
}

/// The request's Origin, if it is one of `cors_origins`.
std::string_view allowed_origin(const Request& request) {
  const auto& allowed = request.settings().cors_origins;
  if (allowed.empty()) return {};
  const auto origin = request.head.find("Origin").value;
  if (std::ranges::any_of(allowed, [&](const std::string& each) { return iequals(each, origin); })) return origin;
  return !origin.empty() && std::ranges::count(allowed, "*") > 0 ? "*" : "";
}

void expose_fields(std::string& out, const Request& request) {
  if (allowed_origin(request).empty()) return;
  out +=
      "Access-Control-Expose-Headers: RateLimit, RateLimit-Policy, Retry-After, X-RateLimit-Limit, "
      "X-RateLimit-Remaining, X-RateLimit-Reset, Idempotent-Replayed, X-Should-Retry, Stripe-Should-Retry\r\n";
}

void allow_origin(std::string& out, const Request& request) {
  const auto origin = allowed_origin(request);
  if (origin.empty()) return;
  append(out, "Access-Control-Allow-Origin: ", origin, "\r\nVary: Origin\r\n");
  if (origin != "*") out += "Access-Control-Allow-Credentials: true\r\n";
}

/// As the provider's SDKs expect an error, with Semel's own members beside it.
std::string in_providers_shape(LlmProvider provider, const Problem& problem) {
  std::string_view type = problem.status >= 500 ? "api_error" : "invalid_request_error";
  if (problem.status == 401) type = "authentication_error";
  if (problem.status == 429) type = "rate_limit_error";
  auto out = concat(provider == LlmProvider::anthropic ? R"({"type":"error",)" : "{", R"("error":{"type":")", type,
                    R"(","message":)", json_quoted(problem.detail));
  if (provider == LlmProvider::openai)
    append(out, R"(,"param":null,"code":")", problem.status == 429 ? "rate_limit_exceeded" : problem.code, "\"");
  append(out, R"(},"code":")", problem.code, R"(","violated-policies":[)", problem.violated, "]}\n");
  return out;
}

void send_stored(Request& request, ledger::StoredReply reply, std::string_view more_fields) {
  auto& out = request.exchange.begin_reply(reply.status, http::reason_for(reply.status));
  append(out, reply.headers, more_fields, request.standing.fields, reply.status >= 500 ? do_not_retry_fields : "");
  expose_fields(out, request);
  // A receipt, or an operator's reply, has no CORS fields of the application's.
  const auto allows = [](std::string_view fields) { return icontains(fields, "Access-Control-Allow-Origin:"); };
  if (!allowed_origin(request).empty() && !allows(reply.headers) && !allows(more_fields)) allow_origin(out, request);
  request.exchange.end_taking(std::move(reply.body));
}

}  // namespace

void begin_upstream_reply(Request& request, const http::Head& reply, RetryAdvice advice) {
  const auto& standing = request.standing;
  // X-RateLimit fields can tell of one limit only, so the tighter side's stay.
  const auto theirs = standing.fields.empty() ? http::Head::Found{} : reply.find("X-RateLimit-Remaining");
  const bool ours_are_tighter =
      !standing.fields.empty() && (theirs.count == 0 || standing.remaining < to_integer(theirs.value).value_or(0));

  auto& out = request.exchange.begin_reply(reply.status, reply.reason);
  for (const auto& [name, value] : reply.fields) {
    if (ours_are_tighter && is_legacy_limit_field(name)) continue;
    if (advice == RetryAdvice::do_not_retry && is_retry_advice(name)) continue;
    http::append_field(out, name, value);
  }
  out.append(standing.fields, 0, ours_are_tighter ? std::string::npos : standing.legacy_from);
  if (advice == RetryAdvice::do_not_retry) out += do_not_retry_fields;
  expose_fields(out, request);
}

std::string storable_fields(const http::Head& reply, const config::IdempotencySettings& settings) {
  std::string out;
  for (const auto& [name, value] : reply.fields) {
    const bool secret = istarts_with(name, "Set-Cookie") || settings.is_credential(name);
    const bool of_the_moment = istarts_with(name, "RateLimit") || istarts_with(name, "X-RateLimit-") ||
                               iequals(name, "Idempotent-Replayed") || (reply.status >= 500 && is_retry_advice(name));
    if (!secret && !of_the_moment) http::append_field(out, name, value);
  }
  return out;
}

void send_replay(Request& request, ledger::StoredReply reply) {
  request.outcome = "replayed";
  send_stored(request, std::move(reply), "Idempotent-Replayed: true\r\n");
}

void send_receipt(Request& request, ledger::StoredReply receipt, const http::Head* upstream) {
  constexpr std::array<std::string_view, 5> of_the_body{"Content-Type", "Content-Encoding", "Content-Digest",
                                                        "Content-MD5", "ETag"};
  const auto stored = concat("\n", receipt.headers);
  std::string more;
  for (const auto& field : upstream != nullptr ? std::span(upstream->fields) : std::span<const http::Field>()) {
    const bool describes_body = std::ranges::any_of(of_the_body, [&](auto name) { return iequals(name, field.name); });
    if (describes_body || is_legacy_limit_field(field.name) || icontains(stored, concat("\n", field.name, ":")))
      continue;
    http::append_field(more, field.name, field.value);
  }
  send_stored(request, std::move(receipt), more);
}

void send_problem(Request& request, const Problem& problem) {
  request.outcome = problem.code;
  if (request.exchange.status() != 0 || problem.status == 0) return;
  auto& out = request.exchange.begin_reply(problem.status, http::reason_for(problem.status));
  append(out, "Date: ", http::current_date(), "\r\nContent-Type: application/",
         request.metering != nullptr ? "json" : "problem+json", "\r\nCache-Control: no-store\r\n",
         request.standing.fields);
  if (problem.retry == Problem::Retry::later) http::append_field(out, "Retry-After", problem.retry_after_seconds);
  if (problem.retry == Problem::Retry::never) out += do_not_retry_fields;
  if (problem.status == 401) out += "WWW-Authenticate: Bearer\r\n";
  if (problem.status == 405) http::append_field(out, "Allow", problem.allow);
  allow_origin(out, request);
  expose_fields(out, request);

  request.exchange.end_with(request.metering != nullptr ? in_providers_shape(request.metering->provider(), problem)
                                                        : problem_json(problem));
}

Problem client_left() { return {0, "abandoned"}; }

Problem not_recorded(const ledger::Operation& operation, std::string_view consequence) {
  if (!operation.over_share)
    return {503, "LEDGER_UNAVAILABLE", concat("The ledger is down or full. ", consequence), Problem::Retry::later};
  constexpr std::int64_t retry_after_seconds = 30;
  return {503, "OVERLOADED",
          concat("The ledger is short of space, and this caller has used up its share. ", consequence),
          Problem::Retry::later, retry_after_seconds};
}

std::string problem_json(const Problem& problem) {
  const bool limited = !problem.violated.empty();
  return concat(R"({"type":")",
                limited ? "https://iana.org/assignments/http-problem-types#quota-exceeded" : "about:blank",
                R"(","title":")", http::reason_for(problem.status), R"(","status":)", problem.status, R"(,"code":")",
                problem.code, R"(","detail":)", json_quoted(problem.detail), limited ? R"(,"violated-policies":[)" : "",
                problem.violated, limited ? "]}\n" : "}\n");
}

Problem problem_for(const http::Fault& fault) {
  using Kind = http::Fault::Kind;
  std::string detail(fault.detail);
  switch (fault.kind) {
    case Kind::head_too_large: return {431, "HEADERS_TOO_LARGE", std::move(detail)};
    case Kind::unsupported: return {501, "REQUEST_UNSUPPORTED", std::move(detail)};
    case Kind::timed_out: return {408, "REQUEST_TIMEOUT", std::move(detail)};
    case Kind::overloaded: return {503, "OVERLOADED", std::move(detail), Problem::Retry::later};
    case Kind::malformed:
    case Kind::cut: break;
  }
  return {400, "REQUEST_MALFORMED", std::move(detail)};
}

}  // namespace semel::gateway
