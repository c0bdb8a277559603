#pragma once

#include <string_view>

#include "gateway/request.hpp"
#include "http/relay.hpp"

namespace semel::gateway {

/// Writes the head that the upstream gets, up to where its length belongs.
void begin_upstream_request(const Request& request, http::Call& call);
/// The same from the target on, without the route's set_headers and the fields that `leaves_out` names.
void append_upstream_head(std::string& out, const Request& request,
                          const std::function<bool(std::string_view)>& leaves_out);

/// Whether the client's header is an identity header from a peer that may not set it.
bool is_unbelieved_identity(const Request& request, std::string_view header);

/// None if the reply's length is unknown, or changes on its way.
std::optional<std::uint64_t> length_for_client(const Request& request, const http::Head& reply);

/// Ends the client's reply if the relay finished it. Otherwise says what went wrong.
Refusal conclude(Request& request, const http::Call& call, http::Relay::Stop stop);

// These also log the cause, which is not the client's to see.
Problem upstream_unreachable(const Error& cause);
Problem upstream_failed(const Request& request, const http::Call& call);

Problem body_timed_out();

}  // namespace semel::gateway
