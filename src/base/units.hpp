#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "semel/clock.hpp"
#include "semel/result.hpp"

namespace semel {

/// A whole number as people type it: "5000", "5,000" or "5_000".
std::optional<std::int64_t> parse_count(std::string_view text);

/// "200ms", "1.5 s", "24 Hours"; up to ten years.
Result<Duration> parse_duration(std::string_view text);

/// "512KB", "10 MiB". Both spellings count in powers of 1,024.
Result<std::int64_t> parse_size(std::string_view text);

/// In the largest unit that gives a whole number: "90s", "2min".
std::string format_duration(Duration duration);

/// Rounded to a unit that keeps two digits or more: "950KB", "12MB".
std::string format_size(std::int64_t bytes);

/// RFC 3339, in UTC, to the millisecond.
std::string format_time(Time time);

/// RFC 3339, a date alone (in UTC), or an HTTP date.
std::optional<Time> parse_time(std::string_view text);

inline std::int64_t ceil_seconds(Duration duration) {
  return std::chrono::ceil<std::chrono::seconds>(duration).count();
}

}  // namespace semel
