#include "gateway/plan.hpp"

#include "base/digest.hpp"
#include "base/file.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace semel::gateway {
namespace {

Result<> plan_routes(Plan& plan) {
  http::Origins origins;
  const auto planned = [&](const config::RouteSettings& settings) -> Result<Route> {
    Route route{&settings, settings.match.empty() ? "" : settings.pattern.shape()};
    if (!settings.upstream.url) return route;
    auto origin = origins.make(*settings.upstream.url, settings.upstream.ca_file);
    if (!origin) return origin.error();
    route.origin = std::move(*origin);
    return route;
  };

  auto unmatched = planned(plan.settings.unmatched);
  if (!unmatched) return unmatched.error();
  plan.unmatched = std::move(*unmatched);
  for (const auto& settings : plan.settings.routes) {
    auto route = planned(settings);
    if (!route) return route.error();
    plan.routes.push_back(std::move(*route));
    plan.router.add(settings.pattern);
    if (settings.webhook && !settings.pattern.method.empty()) plan.webhook_methods.insert(settings.pattern.method);
  }
  return {};
}

Result<> load_files(const Platform& platform, Plan& plan, const Plan* previous, Plan::Use use) {
  const auto& settings = plan.settings;
  if (settings.tls) {
    auto tls = TlsContext::for_server(settings.tls->certificate, settings.tls->key);
    if (!tls) return tls.error();
    plan.server.tls = std::move(*tls);
  }
  if (const auto& jwt = settings.identity.jwt) {
    // Keys that were fetched are kept, so that a reload does not depend on their server being up.
    const bool keep = previous != nullptr && jwt->jwks_url && previous->settings.identity.jwt == jwt;
    auto tokens = keep ? previous->tokens : TokenVerifier::make(platform, *jwt);
    if (!tokens) return tokens.error();
    plan.tokens = std::move(*tokens);
  }
  if (settings.access_log.empty()) return {};
  if (settings.access_log != "stdout") {
    if (const auto can = check_writable(settings.access_log); !can) return Error{"access_log: " + can.error().message};
  }
  if (use == Plan::Use::checking) return {};
  auto file = log::LineFile::open(settings.access_log);
  if (!file) return Error{"access_log: " + file.error().message};
  plan.access_log = std::move(*file);
  return {};
}

/// `who` is an override's name.
Quota plan_quota(const Plan& plan, const config::LimitSettings& settings, std::string_view who, const Limit& limit,
                 const Quota* old) {
  const LimiterOptions options{
      .clock = plan.counters_clock,
      .max_memory = settings.max_memory,
      .store = plan.counters,
      .name = who.empty() ? settings.name : concat(settings.name, "@", to_hex(bytes_of(sha256({who})).substr(0, 8))),
      .on_store_failure = settings.on_store_failure};
  Quota quota{limit, nullptr, concat("\"", settings.name, "\";q=", limit.quota)};
  quota.policy += limit.algorithm == Algorithm::concurrent ? R"(;qu="concurrent-requests")"
                                                           : concat(";w=", ceil_seconds(limit.window));
  if (old != nullptr && old->limit.algorithm == limit.algorithm) {
    quota.limiter = old->limiter;
    quota.limiter->set_limit(limit, options);
  } else {
    quota.limiter = std::make_shared<Limiter>(limit, options);
  }
  return quota;
}

/// Nobody knows whose a preflight is, and several callers may share its address.
Limit limit_for_preflights(const config::LimitSettings& settings) {
  constexpr int callers_an_address = 5;
  const auto rate = [](const Limit& limit) {
    return static_cast<double>(limit.quota) / static_cast<double>(limit.window.count());
  };
  Limit highest = settings.limit;
  for (const auto& [who, override] : settings.overrides) {
    if (rate(override.limit) > rate(highest)) highest = override.limit;
  }
  Limit shared = highest;
  shared.quota *= callers_an_address;
  shared.burst *= callers_an_address;
  return shared.validate(true) ? shared : highest;
}

void plan_limits(Plan& plan, const Plan* previous) {
  std::map<std::string_view, const PlannedLimit*> old_limits;
  if (previous != nullptr) {
    for (const auto& old : previous->limits) old_limits[old.settings.name] = &old;
  }
  for (const auto& settings : plan.settings.limits) {
    const auto* old = old_limits[settings.name];
    PlannedLimit limit{settings,
                       plan_quota(plan, settings, "", settings.limit, old != nullptr ? &old->standard : nullptr)};
    for (const auto& [who, override] : settings.overrides) {
      const auto* had = old != nullptr ? old->override_for(override.kind, override.name) : nullptr;
      limit.overrides.at(static_cast<std::size_t>(override.kind))[override.name] =
          plan_quota(plan, settings, who, override.limit, had);
    }
    if (!settings.counts_tokens && std::ranges::any_of(settings.by, &config::KeyPart::tells_callers_apart)) {
      const auto* had = old != nullptr && old->preflights ? &*old->preflights : nullptr;
      limit.preflights = plan_quota(plan, settings, "preflights:", limit_for_preflights(settings), had);
    }
    plan.limits.push_back(std::move(limit));
  }
}

void plan_budgets(Plan& plan, const Plan* previous) {
  for (const auto& settings : plan.settings.budgets) {
    const Budget* old = nullptr;
    for (const auto& each : previous != nullptr ? std::span(previous->budgets) : std::span<const PlannedBudget>()) {
      if (each.settings.name == settings.name) old = each.budget.get();
    }
    const LimiterOptions options{.clock = plan.counters_clock,
                                 .store = plan.counters,
                                 .name = settings.name,
                                 .on_store_failure = settings.on_store_failure};
    plan.budgets.push_back({settings, std::make_unique<Budget>(settings.limits, options, old)});
  }
}

}  // namespace

const Quota* PlannedLimit::override_for(config::Override::Kind kind, std::string_view name) const {
  const auto& of_kind = overrides.at(static_cast<std::size_t>(kind));
  const auto found = of_kind.find(name);
  return found == of_kind.end() ? nullptr : &found->second;
}

Result<std::shared_ptr<const Plan>> Plan::build(const Platform& platform, config::Settings settings,
                                                std::shared_ptr<CounterStore> counters, const Plan* previous, Use use) {
  auto plan = std::make_shared<Plan>();
  plan->settings = std::move(settings);
  plan->counters = std::move(counters);
  plan->counters_clock = plan->counters ? nullptr : &platform.steady_clock;
  plan->server.client_timeout = plan->settings.client_timeout;
  plan->server.idle_timeout = plan->settings.idle_timeout;
  if (const auto routes = plan_routes(*plan); !routes) return routes.error();
  if (const auto files = load_files(platform, *plan, previous, use); !files) return files.error();
  plan_limits(*plan, previous);
  plan_budgets(*plan, previous);
  return std::shared_ptr<const Plan>(std::move(plan));
}

}  // namespace semel::gateway
