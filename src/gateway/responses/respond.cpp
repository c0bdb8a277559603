#include "gateway/responses/respond.hpp"

#include "gateway/limits/rate_limit_headers.hpp"
#include "gateway/llm/provider_errors.hpp"
#include "gateway/responses/cors.hpp"

namespace semel::gateway {

// Stripe's clients obey the first, OpenAI's and Anthropic's the second.
void forbid_retry(http::Headers& headers) {
  headers.remove_if(is_retry_advice);
  headers.add("Stripe-Should-Retry", "false");
  headers.add("X-Should-Retry", "false");
}

bool is_retry_advice(std::string_view name) {
  return iequals(name, "Stripe-Should-Retry") || iequals(name, "X-Should-Retry");
}

void add_gateway_headers(http::ResponseHead& head, const Request& request) {
  add_rate_limit_headers(head.headers, request);
  expose_headers(head.headers, request);
}

http::ResponseHead own_head(const Request& request, int status, std::string_view content_type) {
  http::ResponseHead head{status};
  head.headers.add("Date", http::format_date(request.services.loop.wall_time()));
  head.headers.add("Content-Type", content_type);
  return head;
}

void send_problem(Request& request, const Problem& problem) {
  request.outcome = problem.code;
  if (request.stream.status() != 0 || problem.status == 0) return;
  const auto& provider = request.llm_provider;
  auto head = own_head(request, problem.status, provider ? "application/json" : "application/problem+json");
  auto& headers = head.headers;
  headers.add("Cache-Control", "no-store");
  add_rate_limit_headers(headers, request);
  if (problem.retry == Problem::Retry::later) headers.add("Retry-After", problem.retry_after_seconds);
  if (problem.retry == Problem::Retry::never) forbid_retry(headers);
  if (problem.status == 401) headers.add("WWW-Authenticate", "Bearer");
  if (problem.status == 405) headers.add("Allow", problem.allow);
  allow_origin(headers, request);
  expose_headers(headers, request);
  request.stream.respond(std::move(head), provider ? provider_error_json(*provider, problem) : problem_json(problem));
}

}  // namespace semel::gateway
