#include "base/text.hpp"
#include "base/units.hpp"
#include "counters/await_admission.hpp"
#include "gateway/limits/limit_key.hpp"
#include "gateway/phases.hpp"

namespace semel::gateway {
namespace {

const Quota& quota_for(const Request& request, const PlannedLimit& limit) {
  using Kind = config::Override::Kind;
  if (request.is_preflight && limit.preflights) return *limit.preflights;
  if (limit.settings.overrides.empty()) return limit.standard;
  const auto& identity = request.identity;
  const auto* found = identity.verified ? limit.override_for(Kind::caller, identity.principal)
                                        : limit.override_for(Kind::ip, request.client.text());
  if (found == nullptr && !identity.tenant.empty()) found = limit.override_for(Kind::tenant, identity.tenant);
  return found != nullptr ? *found : limit.standard;
}

bool may_wait(const Request& request) {
  const auto& charges = request.charges;
  const auto has_queue = [](const AppliedLimit& limit) { return limit.settings().max_wait > Duration::zero(); };
  return request.plan->counters || !charges.budget_name.empty() || std::ranges::any_of(charges.limits, has_queue);
}

void log_shadow_refusals(const Request& request) {
  static log::Throttle throttle;
  const auto names = shadow_refusals(request.charges);
  if (names.empty() || !throttle.due()) return;
  log::info(concat("shadow limit ", names, " would have refused a request from ", request.client.text()));
}

void count_decisions(const AppliedLimits& limits) {
  for (const auto& applied : limits) applied.limit->counts.count(applied.decision, applied.settings().shadow);
}

Problem too_many_requests(const Charges& charges) {
  Problem problem{429, "RATE_LIMITED", {}, Problem::Retry::later};
  for (std::size_t i = 0; i < charges.admission.size(); ++i) {
    const auto* limit = i < charges.limits.size() ? &charges.limits[i] : nullptr;
    const auto& decision = charges.admission.decision(i);
    if (decision || (limit != nullptr && limit->settings().shadow)) continue;
    if (decision.verdict == Verdict::unavailable) {
      return {503, "COUNTERS_UNAVAILABLE", "The request's limits cannot be counted now. Try again.",
              Problem::Retry::later};
    }
    // A budget has several charges.
    const auto name = limit != nullptr ? limit->settings().name : charges.budget_name;
    auto& violated = problem.violated_policies;
    if (violated.empty() || violated.back() != name) violated.push_back(name);
    if (decision.verdict == Verdict::never_fits) problem.retry = Problem::Retry::never;
    if (limit != nullptr && !limit->resets_at_known_time()) continue;
    const auto wait = ceil_seconds(std::max(decision.retry_after, decision.reset_after));
    problem.retry_after_seconds = std::max(problem.retry_after_seconds, wait);
  }
  problem.detail = problem.retry == Problem::Retry::never
                       ? "This request costs more than its limit ever admits, so waiting will not help."
                       : concat("Too many requests. Try again in ", problem.retry_after_seconds, " s.");
  return problem;
}

}  // namespace

Refusal take_place(Request& request) {
  if (request.is_forward_auth) return std::nullopt;
  const auto& capacity = request.services.capacity();
  const auto& identity = request.identity;
  request.caller = identity.verified
                       ? capacity.hash_caller(identity.principal) + (3 * capacity.hash_caller(identity.tenant))
                       : capacity.hash_caller(request.client);
  request.stream.peer().caller = request.caller;
  request.place = request.services.downstreams.admit_request(request.caller);
  if (request.place.amount() > 0) return std::nullopt;
  request.stream.close_after();
  return Problem{503, "OVERLOADED", "Too many requests are under way, and this caller has had its share. Try again.",
                 Problem::Retry::later};
}

void add_limits(Request& request, std::span<const std::size_t> limits) {
  auto& charges = request.charges;
  thread_local std::string key;
  for (const auto index : limits) {
    const auto& limit = request.plan->limits[index];
    const auto& settings = limit.settings;
    const bool is_concurrent = settings.limit.algorithm == Algorithm::concurrent;
    if (settings.counts_tokens && !request.llm_provider) continue;
    if (is_concurrent && request.is_forward_auth) continue;
    key.clear();
    append_limit_key(key, request, settings);
    const auto& quota = quota_for(request, limit);
    if (settings.counts_tokens) charges.token_quotas.emplace_back(quota.limiter.get(), key);
    const bool costs_one = quota.limit.algorithm == Algorithm::concurrent || settings.counts_tokens;
    const auto cost = costs_one ? 1 : request.route_settings().cost;
    charges.admission.add({*quota.limiter, key, cost, settings.max_wait, settings.shadow});
    charges.limits.push_back({&limit, &quota});
  }
}

io::Task<Refusal> admit(Request& request) {
  auto& charges = request.charges;
  auto& admission = charges.admission;
  auto& stream = request.stream;
  if (admission.size() == 0) {
    charges.status = Admission::Status::admitted;
    co_return std::nullopt;
  }
  if (may_wait(request)) admission.on_turn(stream.signal().waker());
  charges.status = admission.poll();
  if (charges.status == Admission::Status::waiting) {
    const auto has_left = [&stream] { return stream.peer_closed(); };
    charges.status = co_await counters::await_admission(admission, stream.signal(), has_left);
  }
  if (charges.status == Admission::Status::waiting && stream.peer_closed()) co_return client_left();

  for (std::size_t i = 0; i < charges.limits.size(); ++i) charges.limits[i].decision = admission.decision(i);
  charges.is_decided = true;
  if (request.settings().admin) count_decisions(charges.limits);
  log_shadow_refusals(request);
  if (charges.status != Admission::Status::admitted) co_return too_many_requests(charges);
  co_return std::nullopt;
}

std::string shadow_refusals(const Charges& charges) {
  std::string names;
  for (const auto& limit : charges.limits) {
    if (!charges.is_decided || !limit.settings().shadow || limit.decision) continue;
    append(names, names.empty() ? "\"" : ",\"", limit.settings().name, "\"");
  }
  return names;
}

}  // namespace semel::gateway
