#include "gateway/limits/rate_limit_headers.hpp"

#include "base/units.hpp"

namespace semel::gateway {
namespace {

Duration reset_after(const AppliedLimit& limit) {
  return limit.resets_at_known_time() ? limit.decision.reset_after : Duration::zero();
}

/// The least is the tightest.
auto tightness(const AppliedLimit& limit) {
  return std::tuple(static_cast<bool>(limit.decision), limit.decision.remaining, -reset_after(limit));
}

void add_x_rate_limit_headers(http::Headers& headers, const AppliedLimit& limit, Time wall_time) {
  const auto& decision = limit.decision;
  const auto upstreams = headers.find("X-RateLimit-Remaining");
  if (upstreams.count > 0 && decision.remaining >= to_integer(upstreams.value).value_or(0)) return;

  Time reset_at = decision.at + reset_after(limit);
  // Counters run on a steady clock, and the client compares this with the time of day.
  const auto step = wall_time - decision.at;
  if (std::chrono::abs(step) > std::chrono::seconds{1}) reset_at += step;
  headers.remove_if(is_x_rate_limit_header);
  headers.add("X-RateLimit-Limit", limit.quota->limit.capacity());
  headers.add("X-RateLimit-Remaining", decision.remaining);
  headers.add("X-RateLimit-Reset", ceil_seconds(reset_at.time_since_epoch()));
}

}  // namespace

void add_rate_limit_headers(http::Headers& headers, const Request& request) {
  if (!request.charges.is_decided) return;
  const auto& limits = request.charges.limits;
  const AppliedLimit* tightest = nullptr;
  for (const auto& limit : limits) {
    if (limit.settings().shadow) continue;
    if (tightest == nullptr) headers.add("RateLimit");
    headers.append_to_last(tightest == nullptr ? "\"" : ", \"", limit.settings().name,
                           "\";r=", limit.decision.remaining);
    if (limit.resets_at_known_time()) headers.append_to_last(";t=", ceil_seconds(limit.decision.reset_after));
    if (tightest == nullptr || tightness(limit) < tightness(*tightest)) tightest = &limit;
  }
  if (tightest == nullptr) return;

  headers.add("RateLimit-Policy");
  std::string_view separator;
  for (const auto& limit : limits) {
    if (limit.settings().shadow) continue;
    headers.append_to_last(separator, limit.quota->policy);
    separator = ", ";
  }
  add_x_rate_limit_headers(headers, *tightest, request.services.loop.wall_time());
}

bool is_x_rate_limit_header(std::string_view name) {
  return iequals(name, "X-RateLimit-Limit") || iequals(name, "X-RateLimit-Remaining") ||
         iequals(name, "X-RateLimit-Reset");
}

}  // namespace semel::gateway
