#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "http/headers.hpp"
#include "semel/clock.hpp"

namespace semel::http {

inline constexpr std::size_t max_head_bytes = 65'536;
inline constexpr std::size_t max_headers = 256;

// A head is all of a message but its body, in no version's wire format. Its headers are only those that travel from end
// to end: no framing, no hop-by-hop headers, no Host and no Expect.

struct RequestHead {
  std::string method;
  /// The path and the query, also when the client wrote a whole URL.
  std::string target;
  std::string host;
  Headers headers;
  /// With neither of these two, there is no body.
  std::optional<std::uint64_t> content_length;
  bool has_unknown_length = false;
  /// It asks for an upgrade to WebSocket.
  bool websocket = false;

  std::string_view path() const { return std::string_view(target).substr(0, target.find('?')); }
  std::string_view query() const { return std::string_view(target).substr(std::min(target.size(), path().size() + 1)); }
  /// In the query. The value is still encoded.
  Headers::Found find_parameter(std::string_view name) const;
  bool is(std::string_view exact_method) const { return method == exact_method; }
  bool has_body() const { return has_unknown_length || content_length.value_or(0) > 0; }
};

struct ResponseHead {
  int status = 0;
  Headers headers;
  /// With none, the body is streamed.
  std::optional<std::uint64_t> content_length;
  /// An upstream's own words for the status. With none, the usual ones are sent.
  std::optional<std::string> reason;
};

/// The usual words for a status.
std::string_view reason_for(int status);

/// As the Date header wants it. The view is good until this thread's next call.
std::string_view format_date(Time time);

}  // namespace semel::http
