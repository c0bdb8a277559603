#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "http/head.hpp"

namespace semel::http {

/// Frames one message's body.
class BodyWriter {
 public:
  enum class Framing : std::uint8_t { no_body, length, chunked, until_close };

  /// Writes the framing field, if any, and the empty line.
  void end_head(std::string& out, Framing framing, std::optional<std::uint64_t> length) {
    framing_ = framing;
    if (framing == Framing::chunked) {
      out += "Transfer-Encoding: chunked\r\n\r\n";
    } else if (length) {
      append(out, "Content-Length: ", *length, "\r\n\r\n");
    } else {
      out += "\r\n";
    }
  }

  void write(std::string& out, std::string_view piece) const {
    if (piece.empty() || framing_ == Framing::no_body) return;
    if (framing_ != Framing::chunked) {
      out += piece;
      return;
    }
    std::array<char, 16> size{};
    const auto* end = std::to_chars(size.begin(), size.end(), piece.size(), 16).ptr;
    append(out, std::string_view(size.data(), end), "\r\n", piece, "\r\n");
  }

  void end(std::string& out) const {
    if (framing_ == Framing::chunked) out += "0\r\n\r\n";
  }

  Framing framing() const { return framing_; }

 private:
  Framing framing_ = Framing::no_body;
};

}  // namespace semel::http
