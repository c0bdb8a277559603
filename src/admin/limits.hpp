#pragma once

// Semel's limits, for other proxies and programs.

#include "admin/arguments.hpp"
#include "gateway/gateway.hpp"

namespace semel::admin {

/// Forward authentication: judges the request that the X-Forwarded-* headers describe.
io::Task<gateway::Refusal> authorize_for_proxy(http::ServerStream& stream, gateway::Gateway& gateway,
                                               bool refuses_with_403);

/// Charges one limit under a key of the caller's choice.
io::Task<Result<std::string>> charge_limit(io::Signal& signal, std::shared_ptr<const gateway::Plan> plan,
                                           const Arguments& given);

}  // namespace semel::admin
