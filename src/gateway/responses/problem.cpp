#include "gateway/responses/problem.hpp"

#include "base/json.hpp"

namespace semel::gateway {

// Refusals come in floods, so this one is not built through a JSON library.
std::string problem_json(const Problem& problem) {
  constexpr std::size_t usual_bytes = 320;
  const bool is_limited = !problem.violated_policies.empty();
  const std::string_view type =
      is_limited ? "https://iana.org/assignments/http-problem-types#quota-exceeded" : "about:blank";
  std::string json;
  json.reserve(usual_bytes);
  append(json, R"({"type":")", type, R"(","title":")", http::reason_for(problem.status), R"(","status":)",
         problem.status, R"(,"code":")", problem.code, R"(","detail":)", json_quoted(problem.detail));
  std::string_view before = R"(,"violated-policies":[)";
  for (const auto name : problem.violated_policies) {
    append(json, before, json_quoted(name));
    before = ",";
  }
  json += is_limited ? "]}\n" : "}\n";
  return json;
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
    case Kind::truncated: break;
  }
  return {400, "REQUEST_MALFORMED", std::move(detail)};
}

Problem body_unreadable(const http::ServerStream& stream) {
  if (!stream.peer().evicted) return problem_for(*stream.fault());
  return problem_for({http::Fault::Kind::overloaded,
                      "The request's body had stalled while the gateway was short of room. Try again."});
}

Problem body_timed_out(const http::ServerStream& stream) {
  return problem_for(http::late_fault(stream.signal(), "The request's body did not arrive in time."));
}

Problem client_left() { return {0, "abandoned"}; }

Problem not_recorded(const ledger::Operation& operation, std::string_view consequence) {
  if (!operation.over_share) {
    return {503, "LEDGER_UNAVAILABLE", concat("The ledger is down or full. ", consequence), Problem::Retry::later};
  }
  constexpr std::int64_t retry_after_seconds = 30;
  return {503, "OVERLOADED",
          concat("The ledger is short of space, and this caller has used up its share. ", consequence),
          Problem::Retry::later, retry_after_seconds};
}

}  // namespace semel::gateway
