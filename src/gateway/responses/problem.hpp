#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "http/stream.hpp"
#include "ledger/key_store.hpp"

namespace semel::gateway {

/// A response of Semel's own, as RFC 9457 describes.
struct Problem {
  enum class Retry : std::uint8_t { unspecified, later, never };

  int status = 0;
  std::string_view code;
  std::string detail;
  Retry retry = Retry::unspecified;
  std::int64_t retry_after_seconds = 1;
  /// The names of the limits that have refused the request.
  std::vector<std::string_view> violated_policies;
  /// The methods that a 405 names.
  std::string allow;
};

/// What a phase gives when it ends the request with a problem.
using Refusal = std::optional<Problem>;

std::string problem_json(const Problem& problem);

Problem problem_for(const http::Fault& fault);
/// For a request whose body has a fault, or whose client has been evicted.
Problem body_unreadable(const http::ServerStream& stream);
Problem body_timed_out(const http::ServerStream& stream);
/// Nothing is sent for this one.
Problem client_left();
/// For a claim or a webhook that the ledger did not take. `consequence` says what the client may do.
Problem not_recorded(const ledger::Operation& operation, std::string_view consequence);

}  // namespace semel::gateway
