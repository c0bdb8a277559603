#pragma once

// Semel's limits, for other proxies and programs.

#include "admin/arguments.hpp"
#include "gateway/gateway.hpp"

namespace semel::admin {

/// Forward authentication: judges the request that the X-Forwarded-* headers describe.
http::Task<gateway::Refusal> judge_for_proxy(http::Exchange& exchange, gateway::Gateway& gateway, bool forbids);

/// Charges one limit under a key of the caller's choice.
http::Task<Result<std::string>> charge_limit(http::Signal& signal, std::shared_ptr<const gateway::Plan> plan,
                                             const Arguments& given);

}  // namespace semel::admin
