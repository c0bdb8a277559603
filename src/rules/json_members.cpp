#include "rules/json_members.hpp"

#include <boost/json/parse.hpp>

#include "base/text.hpp"

namespace semel::rules {
namespace {

constexpr std::size_t max_short_value = 4'096;
constexpr std::string_view json_space = " \t\r\n";

std::string_view without_space(std::string_view text) {
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(json_space)));
  return text.substr(0, text.find_last_not_of(json_space) + 1);
}

/// The place of the quote that ends the string which opens at `start`.
std::size_t closing_quote(std::string_view text, std::size_t start) {
  auto at = text.find('"', start + 1);
  while (at != std::string_view::npos) {
    const auto backslashes = at - 1 - text.find_last_not_of('\\', at - 1);
    if (backslashes % 2 == 0) break;
    at = text.find('"', at + 1);
  }
  return at;
}

std::string scalar_text(std::string_view value) {
  if (value.size() > max_short_value) return {};
  boost::json::error_code invalid;
  const auto parsed = boost::json::parse(value, invalid);
  if (parsed.is_string()) return std::string(parsed.get_string());
  return std::string(parsed.is_int64() || parsed.is_uint64() ? value : "");
}

bool spells(std::string_view quoted, std::string_view name) {
  if (quoted.find('\\') != std::string_view::npos) return scalar_text(quoted) == name;
  return quoted.size() == name.size() + 2 && quoted.substr(1, name.size()) == name;
}

}  // namespace

std::optional<std::string_view> find_member(std::string_view object, std::string_view name) {
  const auto text = without_space(without_byte_order_mark(object));
  if (!text.starts_with('{')) return std::nullopt;
  std::optional<std::string_view> found;
  std::string_view last_string;
  // Where the wanted member's value starts, while it is being passed over.
  std::size_t value_start = 0;
  std::size_t depth = 1;
  for (std::size_t at = 1; at < text.size(); ++at) {
    const char mark = text[at];
    if (mark == '"') {
      const auto end = closing_quote(text, at);
      if (end == std::string_view::npos) break;
      last_string = text.substr(at, end + 1 - at);
      at = end;
    } else if (depth == 1 && mark == ':') {
      value_start = spells(last_string, name) ? at + 1 : 0;
    } else if (depth == 1 && (mark == ',' || mark == '}')) {
      if (value_start > 0) found = without_space(text.substr(value_start, at - value_start));
      value_start = 0;
      if (mark == '}') return at + 1 == text.size() ? found : std::nullopt;
    } else if (mark == '{' || mark == '[') {
      ++depth;
    } else if (depth > 1 && (mark == '}' || mark == ']')) {
      --depth;
    }
  }
  return std::nullopt;
}

std::size_t count_values(std::string_view text) {
  std::size_t count = 1;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '"') at = std::min(closing_quote(text, at), text.size() - 1);
    if (text[at] == ',' || text[at] == '[' || text[at] == '{') ++count;
  }
  return count;
}

std::string short_member(std::string_view object, std::string_view name) {
  const auto value = find_member(object, name);
  return value ? scalar_text(*value) : "";
}

}  // namespace semel::rules
