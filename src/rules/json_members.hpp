#pragma once

// Picks members out of JSON that came from outside, in constant memory. A parsed tree takes up to 24 times the text.

#include <optional>
#include <string>
#include <string_view>

namespace semel::rules {

/// The value of an object's own member, as a part of `object`. Of a repeated name it is the last, which is the one that
/// most parsers keep. None if there is no such member, or if the brackets do not close. The other members are not
/// checked, so half of a surrogate pair or text that is not UTF-8 does no harm there.
std::optional<std::string_view> find_member(std::string_view object, std::string_view name);

/// The same member, if it is a whole number or a string of up to 4 KB. Empty for anything else.
std::string short_member(std::string_view object, std::string_view name);

/// No fewer than the values that a parser would make of the text.
std::size_t count_values(std::string_view text);

}  // namespace semel::rules
