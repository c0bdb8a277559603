#pragma once

#include "gateway/buffer_budget.hpp"
#include "gateway/request.hpp"

namespace semel::gateway {

/// Reads the request's body into memory, up to `most` bytes and within the budget for all such bodies.
http::Task<Refusal> read_whole_body(http::Exchange& exchange, std::size_t most, BufferShare& share, std::string& body);

Problem too_much_buffered();

}  // namespace semel::gateway
