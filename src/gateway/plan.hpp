#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/line_file.hpp"
#include "base/log.hpp"
#include "config/settings.hpp"
#include "gateway/identity/tokens.hpp"
#include "gateway/telemetry/counts.hpp"
#include "http/client.hpp"
#include "http/server.hpp"

namespace semel::gateway {

/// A limit's own numbers or an override's, with the counters that go with them.
struct Quota {
  Limit limit;
  std::shared_ptr<Limiter> limiter;
  /// Its item in RateLimit-Policy.
  std::string policy;
};

struct PlannedLimit {
  const config::LimitSettings& settings;
  Quota standard;
  /// For preflights, by address, if the limit tells callers apart.
  std::optional<Quota> preflights;
  /// For each kind of config::Override, by name.
  std::array<std::map<std::string, Quota, std::less<>>, 3> overrides;
  LimitCounts counts{settings.name};

  /// Null if there is none.
  const Quota* override_for(config::Override::Kind kind, std::string_view name) const;
};

struct PlannedBudget {
  const config::BudgetSettings& settings;
  std::unique_ptr<Budget> budget;
  BudgetCounts counts{settings.name};
};

struct Route {
  const config::RouteSettings* settings = nullptr;
  /// Names the route in counters' keys, and stays the same when other routes are edited.
  std::string shape;
  http::Origin origin;
};

/// The settings, with everything that they name loaded and made ready. It never changes: a reload builds another, and a
/// request keeps the one that it began with.
struct Plan {
  /// Checking creates nothing.
  enum class Use : std::uint8_t { serving, checking };

  /// Takes over the counters of `previous`, whose limits change only if the whole plan could be built.
  static Result<std::shared_ptr<const Plan>> build(const Platform& platform, config::Settings settings,
                                                   std::shared_ptr<CounterStore> counters, const Plan* previous,
                                                   Use use = Use::serving);

  config::Settings settings;
  /// None for memory.
  std::shared_ptr<CounterStore> counters;
  /// None for a store, which has its own.
  const Clock* counters_clock = nullptr;
  http::ServerOptions server;
  rules::Router router;
  std::vector<Route> routes;
  Route unmatched;
  /// Those that webhook routes name.
  std::set<std::string> webhook_methods;
  std::vector<PlannedLimit> limits;
  std::vector<PlannedBudget> budgets;
  std::shared_ptr<TokenVerifier> tokens;
  std::shared_ptr<log::LineFile> access_log;
};

}  // namespace semel::gateway
