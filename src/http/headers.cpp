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

std::string_view Headers::start_with(std::string_view text) {
  entries_.clear();
  text_.clear();
  append_text(text);
  return {text_.data(), text_.size()};
}

void Headers::grow_to(std::size_t size) { text_.reserve(size + std::max(spare_bytes, text_.size())); }

std::size_t token_size(std::string_view text) {
  static constexpr auto in_token = [] {
    std::array<bool, 256> table{};
    for (std::size_t c = 0; c < table.size(); ++c) table.at(c) = is_alphanumeric(static_cast<char>(c));
    for (const char c : std::string_view("!#$%&'*+-.^_`|~")) table.at(c) = true;
    return table;
  }();
  return std::ranges::find_if_not(text, [](unsigned char c) { return in_token[c]; }) - text.begin();
}

bool is_header_name(std::string_view text) { return !text.empty() && token_size(text) == text.size(); }

bool is_header_value(std::string_view text) {
  return !any_byte(text, [](unsigned char c) { return (c < ' ' && c != '\t') || c == 0x7f; });
}

bool is_framing_header(std::string_view name) {
  switch (name.empty() ? ' ' : lower(name.front())) {
    case 'c': return iequals(name, "Connection") || iequals(name, "Content-Length");
    case 'e': return iequals(name, "Expect");
    case 'h': return iequals(name, "Host");
    case 'k': return iequals(name, "Keep-Alive");
    case 'p': return iequals(name, "Proxy-Connection");
    case 't': return iequals(name, "TE") || iequals(name, "Trailer") || iequals(name, "Transfer-Encoding");
    case 'u': return iequals(name, "Upgrade");
    default: return false;
  }
}

}  // namespace semel::http
