#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/text.hpp"

namespace semel::http {

inline constexpr std::size_t max_head_bytes = 65'536;
inline constexpr std::size_t max_head_fields = 256;

struct Field {
  std::string_view name;
  std::string_view value;
};

/// A request's or a reply's first line and fields. Its views point into `text`.
struct Head {
  Head() = default;
  Head(const Head&) = delete;
  Head& operator=(const Head&) = delete;

  std::string text;

  std::string_view method;
  /// The path and the query, also when the client wrote a whole URL.
  std::string_view target;
  std::string_view host;
  bool expects_continue = false;

  int status = 0;
  std::string_view reason;

  /// Only those that travel end to end: no framing, no hop-by-hop fields, no Host and no Expect.
  std::vector<Field> fields;
  std::optional<std::uint64_t> content_length;
  bool chunked = false;
  bool http_1_1 = true;
  bool keep_alive = false;
  /// Asks for, or agrees to, an upgrade to WebSocket.
  bool websocket = false;

  std::string_view path() const { return target.substr(0, target.find('?')); }
  std::string_view query() const { return target.substr(std::min(target.size(), path().size() + 1)); }
  bool has_request_body() const { return chunked || content_length.value_or(0) > 0; }

  struct Found {
    /// Of the first.
    std::string_view value;
    int count = 0;
  };
  Found find(std::string_view name) const;
  /// In the query. The value is still encoded.
  Found find_parameter(std::string_view name) const;
};

inline void append_field(std::string& out, std::string_view name, const auto& value) {
  append(out, name, ": ", value, "\r\n");
}

/// Whether these can stand in a head without changing its structure.
bool is_field_name(std::string_view text);
bool is_field_value(std::string_view text);

/// Whether the code that writes a message decides this field, so that no setting may.
bool is_framing_field(std::string_view name);

/// The usual words for a status.
std::string_view reason_for(int status);

/// The present time as the Date field wants it.
std::string_view current_date();

}  // namespace semel::http
