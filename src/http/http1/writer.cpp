#include "http/http1/writer.hpp"

namespace semel::http::http1 {
namespace {

/// For the first line, the framing, and a small body.
constexpr std::size_t usual_rest_bytes = 256;

std::size_t size_as_text(const Headers& headers) {
  std::size_t bytes = 0;
  for (const auto& [name, value] : headers) bytes += name.size() + value.size() + std::size(": \r\n") - 1;
  return bytes;
}

char* copy_to(char* place, std::string_view text) { return std::copy_n(text.data(), text.size(), place); }

}  // namespace

void write_headers(std::string& out, const Headers& headers) {
  const auto bytes = size_as_text(headers);
  out.reserve(out.size() + bytes + usual_rest_bytes);
  char* end = extend(out, bytes);
  for (const auto& [name, value] : headers) {
    end = copy_to(end, name);
    end = copy_to(end, ": ");
    end = copy_to(end, value);
    end = copy_to(end, "\r\n");
  }
}

void begin_head(std::string& out, const RequestHead& head) {
  append(out, head.method, " ", head.target, " HTTP/1.1\r\nHost: ", head.host, "\r\n");
  write_headers(out, head.headers);
}

void begin_head(std::string& out, const ResponseHead& head) {
  append(out, "HTTP/1.1 ", head.status, " ", head.reason ? *head.reason : reason_for(head.status), "\r\n");
  write_headers(out, head.headers);
}

void end_head(std::string& out, Framing framing, std::optional<std::uint64_t> length) {
  if (framing == Framing::chunked) {
    out += "Transfer-Encoding: chunked\r\n\r\n";
  } else if (length) {
    append(out, "Content-Length: ", *length, "\r\n\r\n");
  } else {
    out += "\r\n";
  }
}

void begin_chunk(std::string& out, std::size_t size) {
  std::array<char, 16> digits{};
  const auto* end = std::to_chars(digits.begin(), digits.end(), size, 16).ptr;
  append(out, std::string_view(digits.data(), end), "\r\n");
}

}  // namespace semel::http::http1
