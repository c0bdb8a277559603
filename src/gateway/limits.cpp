#include <boost/container/static_vector.hpp>

#include "base/text.hpp"
#include "base/units.hpp"
#include "gateway/limit_key.hpp"
#include "gateway/metering.hpp"
#include "gateway/phases.hpp"
#include "gateway/reply.hpp"

namespace semel::gateway {
namespace {

struct Applied {
  const config::LimitSettings* settings;
  const Quota* quota;
  const LimitCounts* counts;
};
using AppliedLimits = boost::container::static_vector<Applied, Admission::max_charges>;

const Quota& quota_for(const Request& request, const PlannedLimit& limit) {
  using Kind = config::Override::Kind;
  if (request.preflight && limit.preflights) return *limit.preflights;
  if (limit.settings.overrides.empty()) return limit.standard;
  const auto& identity = request.identity;
  const auto* found = identity.verified ? limit.override_for(Kind::caller, identity.principal)
                                        : limit.override_for(Kind::ip, request.client.text());
  if (found == nullptr && !identity.tenant.empty()) found = limit.override_for(Kind::tenant, identity.tenant);
  return found != nullptr ? *found : limit.standard;
}

AppliedLimits add_charges(const Request& request, std::span<const std::size_t> limits, Admission& admission) {
  AppliedLimits applied;
  thread_local std::string key;
  for (const auto index : limits) {
    const auto& limit = request.plan->limits[index];
    const auto& settings = limit.settings;
    if (settings.counts_tokens && request.metering == nullptr) continue;
    if (request.only_asked && settings.limit.algorithm == Algorithm::concurrent) continue;
    key.clear();
    append_limit_key(key, request, settings);
    const auto& quota = quota_for(request, limit);
    if (settings.counts_tokens) request.metering->add_quota(*quota.limiter, key);
    const auto cost =
        quota.limit.algorithm == Algorithm::concurrent || settings.counts_tokens ? 1 : request.route_settings().cost;
    admission.add({*quota.limiter, key, cost, settings.max_wait, settings.shadow});
    applied.push_back({&settings, &quota, &limit.counts});
  }
  return applied;
}

/// When slots will be freed is not known; a lease's end is only the latest time.
bool resets_at_known_time(const Quota& quota) { return quota.limit.algorithm != Algorithm::concurrent; }

void describe_standing(Request& request, const AppliedLimits& applied, const Admission& admission) {
  auto& out = request.standing.fields;
  std::optional<std::size_t> tightest;
  const auto tightness = [&](std::size_t i) {
    const auto& decision = admission.decision(i);
    const auto reset = resets_at_known_time(*applied[i].quota) ? decision.reset_after : Duration{};
    return std::tuple(static_cast<bool>(decision), decision.remaining, -reset);
  };
  for (std::size_t i = 0; i < applied.size(); ++i) {
    const auto& [settings, quota, counts] = applied[i];
    if (settings->shadow) continue;
    if (!tightest) out.reserve(200);
    const auto& decision = admission.decision(i);
    append(out, tightest ? ", \"" : "RateLimit: \"", settings->name, "\";r=", decision.remaining);
    if (resets_at_known_time(*quota)) append(out, ";t=", ceil_seconds(decision.reset_after));
    if (!tightest || tightness(i) < tightness(*tightest)) tightest = i;
  }
  if (!tightest) return;
  for (std::string_view before = "\r\nRateLimit-Policy: "; const auto& [settings, quota, counts] : applied) {
    if (!settings->shadow) append(out, std::exchange(before, ", "), quota->policy);
  }

  const auto& decision = admission.decision(*tightest);
  Time reset = decision.at - std::get<2>(tightness(*tightest));
  // Counters run on a steady clock, and the client compares this with the time of day.
  const auto step = wall_clock().now() - decision.at;
  if (std::chrono::abs(step) > std::chrono::seconds{1}) reset += step;
  request.standing.legacy_from = out.size() + 2;
  request.standing.remaining = decision.remaining;
  append(out, "\r\nX-RateLimit-Limit: ", applied[*tightest].quota->limit.capacity(),
         "\r\nX-RateLimit-Remaining: ", decision.remaining,
         "\r\nX-RateLimit-Reset: ", ceil_seconds(reset.time_since_epoch()), "\r\n");
}

void note_shadow_refusals(Request& request, const AppliedLimits& applied, const Admission& admission) {
  for (std::size_t i = 0; i < applied.size(); ++i) {
    if (!applied[i].settings->shadow || admission.decision(i)) continue;
    append(request.shadow_refusals, request.shadow_refusals.empty() ? "\"" : ",\"", applied[i].settings->name, "\"");
  }
  static log::Throttle throttle;
  if (request.shadow_refusals.empty() || !throttle.due()) return;
  log::info(
      concat("shadow limit ", request.shadow_refusals, " would have refused a request from ", request.client.text()));
}

void count_decisions(const AppliedLimits& applied, const Admission& admission) {
  for (std::size_t i = 0; i < applied.size(); ++i) {
    const auto& [settings, quota, counts] = applied[i];
    const auto& decision = admission.decision(i);
    auto& refusals = settings->shadow ? counts->shadow_refused : counts->refused;
    (decision ? counts->allowed : refusals).add();
    if (decision.without_store) counts->without_store.add();
  }
}

Problem too_many(const Request& request, const AppliedLimits& applied, const Admission& admission) {
  Problem problem{429, "RATE_LIMITED", {}, Problem::Retry::later};
  for (std::size_t i = 0; i < admission.size(); ++i) {
    const bool is_limit = i < applied.size();
    const auto& decision = admission.decision(i);
    if (decision || (is_limit && applied[i].settings->shadow)) continue;
    if (decision.verdict == Verdict::unavailable) {
      return {503, "COUNTERS_UNAVAILABLE", "The request's limits cannot be counted now. Try again.",
              Problem::Retry::later};
    }
    const auto name =
        concat("\"", is_limit ? applied[i].settings->name : request.metering->budget()->settings.name, "\"");
    if (!problem.violated.ends_with(name)) append(problem.violated, problem.violated.empty() ? "" : ",", name);
    if (decision.verdict == Verdict::never_fits) problem.retry = Problem::Retry::never;
    if (is_limit && !resets_at_known_time(*applied[i].quota)) continue;
    const auto wait = ceil_seconds(std::max(decision.retry_after, decision.reset_after));
    problem.retry_after_seconds = std::max(problem.retry_after_seconds, wait);
  }
  problem.detail = problem.retry == Problem::Retry::never
                       ? "This request costs more than its limit ever admits, so waiting will not help."
                       : concat("Too many requests. Try again in ", problem.retry_after_seconds, " s.");
  return problem;
}

}  // namespace

http::Task<Refusal> apply_limits(Request& request, std::span<const std::size_t> limits, Admission& admission) {
  const auto applied = add_charges(request, limits, admission);
  if (request.metering != nullptr) request.metering->add_budget(admission);
  if (admission.size() == 0) co_return std::nullopt;
  auto& client = request.exchange.client();
  const auto may_wait = [](const Applied& limit) { return limit.settings->max_wait > Duration::zero(); };
  if (request.plan->counters || admission.size() > applied.size() || std::ranges::any_of(applied, may_wait))
    admission.on_turn(client.signal.waker());

  auto status = admission.poll();
  while (status == Admission::Status::waiting) {
    // One who has left does not wait for room, and is not charged.
    if ((client.stream.ended() && !admission.is_asking()) ||
        request.services.loop.phase() == http::Loop::Phase::aborting)
      break;
    co_await client.signal.wait(http::now() + admission.poll_after());
    if (!client.stream.ended() || admission.is_asking()) status = admission.poll();
  }
  if (request.metering != nullptr) request.metering->end_wait(status);
  if (status == Admission::Status::waiting && client.stream.ended()) co_return client_left();
  if (request.settings().admin) count_decisions(applied, admission);
  describe_standing(request, applied, admission);
  note_shadow_refusals(request, applied, admission);
  if (status != Admission::Status::admitted) co_return too_many(request, applied, admission);
  co_return std::nullopt;
}

}  // namespace semel::gateway
