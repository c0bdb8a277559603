#include "base/units.hpp"

#include <array>
#include <cmath>
#include <ctime>
#include <ranges>
#include <span>

#include "base/text.hpp"

namespace semel {
namespace {

struct Unit {
  std::string_view spellings;
  std::int64_t size;
};

constexpr std::int64_t second = 1'000'000;
constexpr std::int64_t day = 86'400 * second;

constexpr std::array<Unit, 6> time_units{{
    {"ms msec millisecond milliseconds", 1'000},
    {"s sec secs second seconds", second},
    {"min m mins minute minutes", 60 * second},
    {"h hr hrs hour hours", 3'600 * second},
    {"d day days", day},
    {"w week weeks", 7 * day},
}};

constexpr std::array<Unit, 4> size_units{{
    {"b byte bytes", 1},
    {"kb kib k", 1 << 10},
    {"mb mib m", 1 << 20},
    {"gb gib g", 1 << 30},
}};

std::optional<std::int64_t> parse_quantity(std::string_view text, std::span<const Unit> units, std::int64_t most) {
  text = trim(text);
  double number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number, std::chars_format::fixed);
  if (error != std::errc{} || !is_digit(text.front())) return std::nullopt;
  const auto name = trim({end, text.end()});
  for (const auto& unit : units) {
    const double total = number * static_cast<double>(unit.size);
    for (auto spellings = unit.spellings; !spellings.empty();) {
      if (iequals(name, cut(spellings, ' ')) && total <= static_cast<double>(most)) return std::llround(total);
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::int64_t> parse_count(std::string_view text) {
  text = trim(text);
  std::string digits;
  for (std::size_t i = 0; i < text.size(); ++i) {
    // Only between groups of three, so that "1,5" is never read as fifteen.
    const bool separator = (text[i] == ',' || text[i] == '_') && i > 0 && (text.size() - i) % 4 == 0;
    if (separator) continue;
    if (!is_digit(text[i])) return std::nullopt;
    digits += text[i];
  }
  return to_integer(digits);
}

Result<Duration> parse_duration(std::string_view text) {
  if (const auto micros = parse_quantity(text, time_units, 3'660 * day)) return Duration{*micros};
  return Error{
      concat("\"", printable(text),
             R"(" is not a duration; write a number and a unit (ms, s, min, h, d), such as "30s", up to ten years)")};
}

Result<std::int64_t> parse_size(std::string_view text) {
  if (const auto bytes = parse_quantity(text, size_units, std::int64_t{1} << 40)) return *bytes;
  return Error{
      concat("\"", printable(text), R"(" is not a size; write a number and a unit (B, KB, MB, GB), such as "10MB")")};
}

std::string format_duration(Duration duration) {
  for (const auto& unit : std::span(time_units).first(5) | std::views::reverse) {
    auto spellings = unit.spellings;
    if (duration.count() % unit.size == 0) return concat(duration.count() / unit.size, cut(spellings, ' '));
  }
  return concat(std::to_string(static_cast<double>(duration.count()) / 1e3), "ms");
}

std::string format_size(std::int64_t bytes) {
  const auto suits = [&](std::int64_t unit) { return bytes >= 10 * unit || (bytes > 0 && bytes % unit == 0); };
  if (suits(1 << 30)) return concat(bytes >> 30, "GB");
  return suits(1 << 20) ? concat(bytes >> 20, "MB") : concat(bytes >> 10, "KB");
}

std::optional<Time> parse_time(std::string_view text) {
  const std::string terminated(trim(text));
  for (const char* format : {"%Y-%m-%dT%T", "%Y-%m-%d %T", "%Y-%m-%d", "%a, %d %b %Y %T GMT"}) {
    std::tm parts{};
    const char* rest = strptime(terminated.c_str(), format, &parts);
    if (rest == nullptr) continue;
    double fraction = 0;
    if (*rest == '.') {
      rest = std::from_chars(rest, terminated.data() + terminated.size(), fraction, std::chars_format::fixed).ptr;
    }
    if (*rest != 0) rest = strptime(rest, "%z", &parts);
    if (rest == nullptr || *rest != 0) continue;
    const auto offset = parts.tm_gmtoff;
    return Time{std::chrono::seconds{timegm(&parts) - offset}} + Duration{std::llround(fraction * 1e6)};
  }
  return std::nullopt;
}

std::string format_time(Time time) {
  const auto whole = std::chrono::floor<std::chrono::seconds>(time);
  // An access log asks for the same second again and again.
  thread_local std::pair<std::time_t, std::string> last;
  if (const std::time_t seconds = whole.time_since_epoch().count(); seconds != last.first || last.second.empty()) {
    std::tm parts{};
    (void)gmtime_r(&seconds, &parts);
    std::array<char, 32> text{};
    last = {seconds, std::string(text.data(), std::strftime(text.data(), text.size(), "%FT%T", &parts))};
  }
  const auto millis = std::to_string(1'000 + ((time - whole).count() / 1'000));
  return concat(last.second, ".", std::string_view(millis).substr(1), "Z");
}

}  // namespace semel
