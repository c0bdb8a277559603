#pragma once

#include "http/stream.hpp"

namespace semel::simulation {

/// None if the body is not whole by the deadline.
inline io::Task<std::optional<std::string>> read_whole_body(http::Stream& stream, io::Signal& signal, Time deadline) {
  std::string body;
  while (true) {
    for (auto piece = stream.read_body(); !piece.empty(); piece = stream.read_body()) body += piece;
    if (stream.is_complete()) co_return std::optional(std::move(body));
    if (stream.fault() || signal.expired(deadline)) co_return std::optional<std::string>();
    co_await signal.wait(deadline);
  }
}

}  // namespace semel::simulation
