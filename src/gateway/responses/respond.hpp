#pragma once

#include "gateway/request.hpp"

namespace semel::gateway {

/// Tells clients not to retry, in place of whatever the headers say on that.
void forbid_retry(http::Headers& headers);
bool is_retry_advice(std::string_view name);

/// Adds Semel's own headers to the head of an upstream's response.
void add_gateway_headers(http::ResponseHead& head, const Request& request);

/// The head of a response that Semel makes itself.
http::ResponseHead own_head(const Request& request, int status, std::string_view content_type);

/// If another response has already begun, this one is only logged, and the connection is cut.
void send_problem(Request& request, const Problem& problem);

}  // namespace semel::gateway
