#pragma once

// Which of a client's headers an upstream gets, and which Semel adds.

#include "gateway/request.hpp"

namespace semel::gateway {

/// The head for the route's upstream, without the route's `set_headers`.
http::RequestHead rewritten_head(const Request& request);
/// The whole head, for a request that is sent now.
http::RequestHead head_to_send(const Request& request);

/// Whether the client's header is an identity header from a peer that may not set it.
bool is_untrusted_identity(const Request& request, std::string_view header);

}  // namespace semel::gateway
