#pragma once

#include "gateway/bodies/buffer_share.hpp"
#include "gateway/responses/problem.hpp"

namespace semel::gateway {

/// A request's whole body in memory, with its part of the budget for all such bodies.
struct HeldBody {
  HeldBody(http::Capacity& capacity, CallerHash caller) : share(capacity, caller) {}

  /// Reads what is left of the stream's body, and refuses one of over `max_bytes` in all.
  io::Task<Refusal> read(http::ServerStream& stream, std::size_t max_bytes);
  /// Gives the bytes away, to something that counts them by itself.
  std::string take();

  BufferShare share;
  std::string bytes;
};

Problem too_much_buffered();

}  // namespace semel::gateway
