#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace semel::rules {

inline constexpr std::size_t max_json_depth = 256;

enum class JsonForm : std::uint8_t { valid, invalid, too_deep };

/// Fills `out` with bytes that are equal exactly for equal values: member order, white space, escapes and the spelling
/// of numbers do not count. Stored fingerprints depend on these bytes. The text may have up to 1 GB.
JsonForm canonical_json(std::string_view text, std::string& out);

}  // namespace semel::rules
