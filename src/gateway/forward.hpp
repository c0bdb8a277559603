#pragma once

#include <string_view>

#include "gateway/request.hpp"
#include "http/relay.hpp"

namespace semel::gateway {

/// Writes the head that the upstream gets, up to where its length belongs. `leaves_out` names more of the client's
/// fields that it does not get.
void begin_upstream_request(const Request& request, http::Call& call,
                            const std::function<bool(std::string_view)>& leaves_out = {});
/// The same from the target on, and without the route's set_headers.
void append_upstream_head(std::string& out, const Request& request,
                          const std::function<bool(std::string_view)>& leaves_out);

/// Whether the client's header is an identity header from a peer that may not set it.
bool is_unbelieved_identity(const Request& request, std::string_view header);

/// Ends the client's reply if the relay finished it. Otherwise says what went wrong.
Refusal conclude(Request& request, const http::Call& call, http::Relay::Stop stop);

// These also log the cause, which is not the client's to see.
Problem upstream_unreachable(const Error& cause);
Problem upstream_failed(const Request& request, const http::Call& call);

Problem body_timed_out();

}  // namespace semel::gateway
