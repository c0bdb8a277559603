#include "gateway/responses/cors.hpp"

namespace semel::gateway {
namespace {

/// Empty if the request's origin is not allowed.
std::string_view allowed_origin(const Request& request) {
  const auto& allowed = request.settings().cors_origins;
  if (allowed.empty()) return {};
  const auto origin = request.head.headers.get("Origin");
  if (std::ranges::any_of(allowed, [&](const std::string& each) { return iequals(each, origin); })) return origin;
  return !origin.empty() && std::ranges::count(allowed, "*") > 0 ? "*" : "";
}

}  // namespace

void allow_origin(http::Headers& headers, const Request& request) {
  const auto origin = allowed_origin(request);
  if (origin.empty() || headers.has("Access-Control-Allow-Origin")) return;
  headers.add("Access-Control-Allow-Origin", origin);
  headers.add("Vary", "Origin");
  if (origin != "*") headers.add("Access-Control-Allow-Credentials", "true");
}

void expose_headers(http::Headers& headers, const Request& request) {
  if (allowed_origin(request).empty()) return;
  headers.add("Access-Control-Expose-Headers",
              "RateLimit, RateLimit-Policy, Retry-After, X-RateLimit-Limit, X-RateLimit-Remaining, X-RateLimit-Reset, "
              "Idempotent-Replayed, X-Should-Retry, Stripe-Should-Retry");
}

}  // namespace semel::gateway
