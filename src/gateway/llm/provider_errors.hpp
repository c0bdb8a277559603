#pragma once

#include "gateway/responses/problem.hpp"
#include "semel/budget.hpp"

namespace semel::gateway {

/// A problem as the provider's SDKs expect an error, with Semel's own members beside it.
std::string provider_error_json(LlmProvider provider, const Problem& problem);

}  // namespace semel::gateway
