#pragma once

#include <string>
#include <string_view>

namespace boost::json {
class value;
}  // namespace boost::json

namespace semel {

/// As a JSON string. Text that is not UTF-8 is made printable first.
std::string json_quoted(std::string_view text);

/// An object's member that is a string or a whole number. Empty for anything else.
std::string member_text(const boost::json::value& object, std::string_view name);

bool is_utf8(std::string_view text);

/// The text itself if it is UTF-8, and else made printable.
std::string as_utf8(std::string_view text);

}  // namespace semel
