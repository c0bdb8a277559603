#pragma once

// Both of these do nothing unless the request's Origin is one of `cors_origins`.

#include "gateway/request.hpp"

namespace semel::gateway {

/// Lets a page read a response that the application has not written, unless the headers already say who may.
void allow_origin(http::Headers& headers, const Request& request);
/// Lets a page read Semel's own headers.
void expose_headers(http::Headers& headers, const Request& request);

}  // namespace semel::gateway
