#pragma once

#include <string>
#include <string_view>

namespace semel {

/// As a JSON string. Text that is not UTF-8 is made printable first.
std::string json_quoted(std::string_view text);

bool is_utf8(std::string_view text);

/// The text itself if it is UTF-8, and else made printable.
std::string as_utf8(std::string_view text);

}  // namespace semel
