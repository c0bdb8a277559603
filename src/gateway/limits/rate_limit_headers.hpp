#pragma once

#include "gateway/request.hpp"

namespace semel::gateway {

/// Adds RateLimit and RateLimit-Policy, and the older X-RateLimit headers. Those can tell of one limit only, so an
/// upstream's stay if its limit is the tighter one.
void add_rate_limit_headers(http::Headers& headers, const Request& request);

bool is_x_rate_limit_header(std::string_view name);

}  // namespace semel::gateway
