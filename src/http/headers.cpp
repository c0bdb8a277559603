#include "http/headers.hpp"

namespace semel::http {

Headers::Headers(std::initializer_list<Header> headers) {
  for (const auto& [name, value] : headers) add(name, value);
}

Headers::Found Headers::find(std::string_view name) const {
  Found found;
  for (const auto& entry : entries_) {
    if (entry.name_size != name.size() || !iequals(header_at(entry).name, name)) continue;
    if (found.count == 0) found.value = header_at(entry).value;
    ++found.count;
  }
  return found;
}

void Headers::add_all(const Headers& others) {
  for (const auto& [name, value] : others) add(name, value);
}

void Headers::remove(std::string_view name) {
  remove_if([&](std::string_view each) { return iequals(each, name); });
}

std::string_view Headers::begin_parsing(std::string_view head) {
  entries_.clear();
  make_room(head.size(), 0);
  text_ = head;
  return text_;
}

void Headers::make_room(std::size_t bytes, std::size_t headers) {
  constexpr std::size_t spare_bytes = 320;
  constexpr std::size_t spare_headers = 24;
  text_.reserve(bytes + spare_bytes);
  entries_.reserve(headers + spare_headers);
}

bool is_header_name(std::string_view text) {
  const auto in_token = [](char c) {
    return is_alphanumeric(c) || (c != 0 && std::strchr("!#$%&'*+-.^_`|~", c) != nullptr);
  };
  return !text.empty() && std::ranges::all_of(text, in_token);
}

bool is_header_value(std::string_view text) {
  return std::ranges::none_of(text, [](unsigned char c) { return (c < ' ' && c != '\t') || c == 0x7f; });
}

bool is_framing_header(std::string_view name) {
  constexpr std::array<std::string_view, 10> names{"Connection",        "Content-Length",   "Expect", "Host",
                                                   "Keep-Alive",        "Proxy-Connection", "TE",     "Trailer",
                                                   "Transfer-Encoding", "Upgrade"};
  return std::ranges::any_of(names, [&](std::string_view each) { return iequals(name, each); });
}

}  // namespace semel::http
