#pragma once

#include "gateway/request.hpp"

namespace semel::gateway {

/// Sends the client the head of the call's response, and then streams the body. `received` is the start of it, which
/// the caller has read already.
io::Task<Refusal> pass_response_on(Request& request, http::Call& call, http::Proxy& proxy, std::string received = {});

/// Says what the client is to be told of an error of the call, and logs the cause, which is not the client's to see.
Problem upstream_problem(const Request& request, const http::Call& call, const Error& error);

}  // namespace semel::gateway
