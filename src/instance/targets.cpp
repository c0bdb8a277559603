#include "instance/targets.hpp"

namespace semel {

Result<UnlimitedTargets> make_targets(const config::Settings& settings) {
  UnlimitedTargets targets;
  http::Origins origins;
  for (const auto& [destination, limits, scheme] : settings.destinations) {
    auto target = relay::Target::make(destination, scheme, origins);
    if (!target) return target.error();
    targets.push_back(std::move(*target));
  }
  return targets;
}

// A destination is a caller of its own, unless the limit counts everyone together.
relay::Targets add_limiters(const UnlimitedTargets& targets, const gateway::Plan& plan) {
  for (std::size_t i = 0; i < targets.size(); ++i) {
    auto& destination = targets[i]->settings;
    for (const auto index : plan.settings.destinations[i].limits) {
      const auto& limit = plan.limits[index];
      if (limit.settings.shadow) continue;
      const auto key = limit.settings.by.empty() ? "" : "destination " + destination.name;
      destination.limits.emplace_back(limit.standard.limiter, key);
    }
  }
  return {targets.begin(), targets.end()};
}

}  // namespace semel
