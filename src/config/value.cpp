#include "config/value.hpp"

#include <toml++/toml.h>

#include <cstdlib>
#include <filesystem>
#include <numeric>

#include "base/text.hpp"
#include "base/units.hpp"
#include "http/head.hpp"

namespace semel::config {
namespace {

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char c : a) {
    auto diagonal = row[0]++;
    for (std::size_t j = 1; j < row.size(); ++j) {
      const auto replaced = diagonal + (lower(c) == lower(b[j - 1]) ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

std::string joined(const Names& names) {
  std::string out;
  for (const auto name : names) append(out, out.empty() ? "" : ", ", name);
  return out;
}

}  // namespace

std::string suggest(std::string_view wrong, const Names& names) {
  if (names.empty()) return {};
  const auto nearest = std::ranges::min(names, {}, [&](std::string_view name) { return edit_distance(wrong, name); });
  if (edit_distance(wrong, nearest) <= std::max<std::size_t>(2, wrong.size() / 3)) {
    return concat("; did you mean \"", nearest, "\"?");
  }
  return concat("; the nearest is \"", nearest, "\", and the choices here are: ", joined(names));
}

std::string Value::located(std::string_view message) const {
  const bool in_file = node_ != nullptr && node_->source().path;
  const auto place = in_file ? concat(*node_->source().path, ":", node_->source().begin.line, ": ") : "";
  return concat(place, printable(name_), name_.empty() ? "" : ": ", message);
}

bool Value::is_table() const { return node_ != nullptr && node_->is_table(); }

Value Value::operator[](std::string_view key) const {
  if (node_ != nullptr && !is_table()) fail("must be a table");
  return {node_ != nullptr ? node_->as_table()->get(key) : nullptr, concat(name_, name_.empty() ? "" : ".", key)};
}

std::vector<std::pair<std::string, Value>> Value::members() const {
  std::vector<std::pair<std::string, Value>> out;
  if (node_ == nullptr) return out;
  if (!is_table()) fail("must be a table");
  for (const auto& [key, member] : *node_->as_table()) out.emplace_back(key.str(), (*this)[key.str()]);
  return out;
}

void Value::allow_only(const Names& names) const {
  for (const auto& [key, member] : members()) {
    if (std::ranges::count(names, key) == 0) member.fail("unknown setting" + suggest(key, names));
  }
}

std::vector<Value> Value::list() const {
  std::vector<Value> out;
  if (node_ == nullptr) return out;
  if (!node_->is_array()) return {*this};
  for (const auto& item : *node_->as_array()) out.emplace_back(&item, name_);
  return out;
}

std::string Value::text() const {
  if (node_ == nullptr || !node_->is_string()) fail("must be a string, in quotes");
  std::string_view rest = node_->as_string()->get();
  std::string out;
  for (auto start = rest.find("${"); start != std::string_view::npos; start = rest.find("${")) {
    out += rest.substr(0, start);
    const bool escaped = start > 0 && rest[start - 1] == '$';
    rest.remove_prefix(start + 2);
    if (escaped) {
      out += '{';
      continue;
    }
    if (rest.find('}') == std::string_view::npos) fail("has a ${ with no }; write $${ for the characters themselves");
    const std::string name(cut(rest, '}'));
    const char* value = std::getenv(name.c_str());
    if (value == nullptr) fail(concat("the environment variable ", printable(name), " is not set"));
    out += value;
  }
  return out += rest;
}

std::string Value::nonempty_text() const {
  auto out = text();
  if (out.empty()) fail("must not be empty");
  return out;
}

bool Value::uses_environment() const { return text() != node_->as_string()->get(); }

bool Value::flag() const {
  if (node_->is_string()) return choice({"false", "true"}) == 1;
  if (!node_->is_boolean()) fail("must be true or false");
  return node_->as_boolean()->get();
}

std::int64_t Value::integer(std::int64_t least, std::int64_t most) const {
  const auto number = node_->is_string() ? parse_count(text()) : node_->value_exact<std::int64_t>();
  if (!number || *number < least || *number > most) fail(concat("must be a whole number from ", least, " to ", most));
  return *number;
}

Duration Value::duration(Duration least) const {
  if (!node_->is_string()) fail(R"(must be a duration with its unit, in quotes, such as "30s")");
  const auto duration = checked(parse_duration(text()));
  if (duration < least) fail("must be at least " + format_duration(least));
  return duration;
}

std::size_t Value::size(std::int64_t least, std::int64_t most) const {
  const auto bytes = node_->is_string() ? checked(parse_size(text())) : integer(least, most);
  if (bytes < least || bytes > most) fail(concat("must be from ", format_size(least), " to ", format_size(most)));
  return static_cast<std::size_t>(bytes);
}

std::size_t Value::choice(const Names& names) const {
  const auto written = text();
  const auto found = std::ranges::find_if(names, [&](std::string_view name) { return iequals(trim(written), name); });
  if (found == names.end()) fail(concat("\"", printable(written), "\" is not known", suggest(written, names)));
  return found - names.begin();
}

std::string Value::header_name() const {
  std::string name(trim(text()));
  if (!http::is_header_name(name) || http::is_framing_header(name)) {
    fail(concat("\"", printable(name), "\" is not the name of a header that can be used here"));
  }
  return name;
}

std::vector<Network> Value::networks() const {
  std::vector<Network> out;
  for (const auto& item : list()) out.push_back(item.checked(Network::parse(item.text())));
  return out;
}

Url Value::url() const { return checked(Url::parse(text())); }

std::string Value::beside_file(const std::string& path) const {
  const auto& file = node_->source().path;
  return file ? (std::filesystem::path(*file).parent_path() / path).string() : path;
}

}  // namespace semel::config
