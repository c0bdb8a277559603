#include "base/json.hpp"

#include <boost/json/serialize.hpp>
#include <boost/locale/utf.hpp>

#include "base/text.hpp"

namespace semel {

std::string json_quoted(std::string_view text) {
  const auto needs_care = [](unsigned char c) { return c < ' ' || c > '~' || c == '"' || c == '\\'; };
  if (!any_byte(text, needs_care)) return concat("\"", text, "\"");
  return boost::json::serialize(boost::json::string_view(as_utf8(text)));
}

std::string member_text(const boost::json::value& object, std::string_view name) {
  const auto* member = object.is_object() ? object.get_object().if_contains(name) : nullptr;
  if (member != nullptr && member->is_string()) return std::string(member->get_string());
  return member != nullptr && (member->is_int64() || member->is_uint64()) ? boost::json::serialize(*member) : "";
}

std::string as_utf8(std::string_view text) { return is_utf8(text) ? std::string(text) : printable(text); }

bool is_utf8(std::string_view text) {
  namespace utf = boost::locale::utf;
  for (const char* at = text.begin(); at != text.end();) {
    const auto point = utf::utf_traits<char>::decode(at, text.end());
    if (point == utf::illegal || point == utf::incomplete) return false;
  }
  return true;
}

}  // namespace semel
