#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "http/head.hpp"
#include "http/stream.hpp"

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

  /// With `may_leave`, a large piece is sent at once, which saves copying it.
  void write(Stream& to, std::string_view piece, bool may_leave) const {
    if (piece.empty() || framing_ == Framing::no_body) return;
    if (framing_ == Framing::chunked) {
      std::array<char, 16> size{};
      const auto* end = std::to_chars(size.begin(), size.end(), piece.size(), 16).ptr;
      append(to.output(), std::string_view(size.data(), end), "\r\n");
    }
    if (may_leave && piece.size() >= min_uncopied_bytes) {
      to.flush_now(piece);
    } else {
      to.output() += piece;
    }
    if (framing_ == Framing::chunked) to.output() += "\r\n";
  }

  /// The same for a whole body, which is not copied if it is large.
  void take(Stream& to, std::string body, bool may_leave) const {
    if (framing_ != Framing::length || body.size() < Stream::min_taken_over_bytes) return write(to, body, may_leave);
    to.take_output(std::move(body));
    if (may_leave) to.flush_now();
  }

  void end(std::string& out) const {
    if (framing_ == Framing::chunked) out += "0\r\n\r\n";
  }

  Framing framing() const { return framing_; }

 private:
  static constexpr std::size_t min_uncopied_bytes = 32'768;

  Framing framing_ = Framing::no_body;
};

}  // namespace semel::http
