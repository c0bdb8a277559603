#pragma once

// The relay's targets, from the settings. It takes two steps, because a reload may change the limiters only once it
// can no longer fail.

#include "gateway/plan.hpp"
#include "relay/target.hpp"

namespace semel {

using UnlimitedTargets = std::vector<std::shared_ptr<relay::Target>>;

/// One for each destination, in their order.
Result<UnlimitedTargets> make_targets(const config::Settings& settings);
relay::Targets add_limiters(const UnlimitedTargets& targets, const gateway::Plan& plan);

}  // namespace semel
