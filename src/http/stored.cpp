#include "http/stored.hpp"

#include "http/http1/writer.hpp"

namespace semel::http {
namespace {

std::string_view cut_line(std::string_view& text) {
  auto line = cut(text, '\n');
  return cut(line, '\r');
}

}  // namespace

std::string to_stored(const Headers& headers) {
  std::string text;
  http1::write_headers(text, headers);
  return text;
}

Headers headers_from_stored(std::string_view text) {
  Headers headers;
  for (auto rest = headers.start_with(text); !rest.empty();) {
    const auto line = cut_line(rest);
    const auto colon = line.find(':');
    if (colon == std::string_view::npos) continue;
    const auto value_at = std::min(line.find_first_not_of(' ', colon + 1), line.size());
    headers.add_parsed(line.substr(0, colon), line.substr(value_at));
  }
  return headers;
}

std::string to_stored(const RequestHead& head) {
  std::string text;
  http1::begin_head(text, head);
  return text;
}

RequestHead request_from_stored(std::string_view text) {
  auto first_line = cut_line(text);
  RequestHead head;
  head.method = cut(first_line, ' ');
  head.target = cut(first_line, ' ');
  head.headers = headers_from_stored(text);
  head.host = head.headers.get("Host");
  head.headers.remove("Host");
  return head;
}

}  // namespace semel::http
