#include "admin/arguments.hpp"

#include <boost/json/parse.hpp>

#include "base/json.hpp"
#include "base/text.hpp"
#include "ledger/checks.hpp"
#include "rules/json_members.hpp"

namespace semel::admin {
namespace {

/// Far above what any call takes. Parsed, a body of small values would take many times its size.
constexpr std::size_t max_values = 10'000;

}  // namespace

Arguments::Arguments(std::string_view query, std::string_view body) {
  if (!body.empty()) {
    if (rules::count_values(body) > max_values) refuse(concat("the body has more than ", max_values, " values"));
    boost::json::error_code invalid;
    auto document = boost::json::parse(without_byte_order_mark(body), invalid);
    if (!document.is_object()) {
      refuse(concat("the body must be a JSON object, in UTF-8", invalid ? ": " + invalid.message() : ""));
    }
    values_ = std::move(document.get_object());
  }
  while (!query.empty()) {
    auto value = cut(query, '&');
    const auto name = form_decoded(cut(value, '='));
    if (!name.empty() && !values_.emplace(name, form_decoded(value)).second) {
      refuse(json_quoted(name) + " is given twice");
    }
  }
}

void Arguments::allow_only(std::initializer_list<std::string_view> names) const {
  for (const auto& member : values_) {
    if (std::ranges::count(names, std::string_view(member.key())) == 0) {
      refuse("this call takes no " + json_quoted(member.key()));
    }
  }
}

void Arguments::refuse_empty() const {
  for (const auto& member : values_) {
    if (member.key() != "cursor" && find(member.key()) == nullptr) {
      refuse(json_quoted(member.key()) + " is empty; give it a value, or leave it out");
    }
  }
}

const boost::json::value* Arguments::find(std::string_view name) const {
  const auto* value = values_.if_contains(name);
  return value == nullptr || value->is_null() || (value->is_string() && value->get_string().empty()) ? nullptr : value;
}

std::optional<std::string> Arguments::text(std::string_view name) const {
  const auto* value = find(name);
  if (value == nullptr) return std::nullopt;
  if (!value->is_string()) refuse(concat(name, " must be a string"));
  return std::string(value->get_string());
}

std::optional<std::int64_t> Arguments::integer(std::string_view name, std::int64_t least, std::int64_t most) const {
  const auto* value = find(name);
  if (value == nullptr) return std::nullopt;
  auto number = value->is_string() ? to_integer(value->get_string()) : std::nullopt;
  if (value->is_int64()) number = value->get_int64();
  if (!number || *number < least || *number > most) {
    refuse(concat(name, " must be a whole number from ", least, " to ", most));
  }
  return number;
}

bool Arguments::flag(std::string_view name) const {
  const auto* value = find(name);
  if (value == nullptr || *value == false || *value == "false") return false;
  if (*value != true && *value != "true") refuse(concat(name, " must be true or false"));
  return true;
}

std::vector<std::string> Arguments::texts(std::string_view name) const {
  std::vector<std::string> all;
  const auto* value = find(name);
  if (value == nullptr) return all;
  if (!value->is_array() || !std::ranges::all_of(value->get_array(), &boost::json::value::is_string)) {
    refuse(concat(name, " must be a list of strings"));
  }
  for (const auto& item : value->get_array()) all.emplace_back(item.get_string());
  return all;
}

}  // namespace semel::admin
