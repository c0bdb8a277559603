#include "gateway/telemetry/counts.hpp"

namespace semel::gateway {
namespace {

constexpr auto counter = metrics::Kind::counter;
constexpr auto histogram = metrics::Kind::histogram;

constexpr metrics::Family requests{"semel_requests_total", counter, "Requests, by what became of them."};
constexpr metrics::Family request_times{"semel_request_duration_seconds", histogram,
                                        "From a request's head to the end of its reply."};
constexpr metrics::Family decisions{"semel_limit_decisions_total", counter, "What each limit decided."};
constexpr metrics::Family fallbacks{"semel_limit_fallbacks_total", counter, "Decisions by on_store_failure."};
constexpr metrics::Family budget_calls{"semel_budget_calls_total", counter, "Calls that a budget admitted or refused."};
constexpr metrics::Family provider_refusals{"semel_budget_provider_refusals_total", counter,
                                            "Admitted calls that the provider answered 429."};
constexpr metrics::Family budget_tokens{"semel_budget_tokens_total", counter, "Tokens, as the replies told them."};
constexpr metrics::Family budget_queue{"semel_budget_waiting", metrics::Kind::gauge, "Calls in a budget's queue."};
constexpr metrics::Family budget_waits{"semel_budget_wait_seconds", histogram, "How long calls queued."};

std::string route_label(const std::string& route) { return route.empty() ? "(none)" : route; }

}  // namespace

LimitCounts::LimitCounts(const std::string& limit)
    : allowed(series(decisions, {{"limit", limit}, {"decision", "allowed"}})),
      refused(series(decisions, {{"limit", limit}, {"decision", "refused"}})),
      shadow_refused(series(decisions, {{"limit", limit}, {"decision", "shadow_refused"}})),
      without_store(series(fallbacks, {{"limit", limit}})) {}

void LimitCounts::count(const Decision& decision, bool is_shadow) const {
  if (decision) {
    allowed.add();
  } else if (is_shadow) {
    shadow_refused.add();
  } else {
    refused.add();
  }
  if (decision.without_store) without_store.add();
}

BudgetCounts::BudgetCounts(const std::string& budget)
    : admitted(series(budget_calls, {{"budget", budget}, {"decision", "admitted"}})),
      refused(series(budget_calls, {{"budget", budget}, {"decision", "refused"}})),
      provider_refused(series(provider_refusals, {{"budget", budget}})),
      input_tokens(series(budget_tokens, {{"budget", budget}, {"kind", "input"}})),
      output_tokens(series(budget_tokens, {{"budget", budget}, {"kind", "output"}})),
      waiting(series(budget_queue, {{"budget", budget}})),
      waits(series(budget_waits, {{"budget", budget}})) {}

metrics::Series& request_durations(const std::string& route) {
  return series(request_times, {{"route", route_label(route)}});
}

metrics::Series& request_count(const std::string& route, std::string_view outcome) {
  return series(requests, {{"route", route_label(route)}, {"outcome", std::string(outcome)}});
}

}  // namespace semel::gateway
