#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <concepts>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>

namespace semel {

constexpr char lower(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c + ('a' - 'A')) : c; }
constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }
constexpr bool is_alphanumeric(char c) { return is_digit(c) || (lower(c) >= 'a' && lower(c) <= 'z'); }

std::string lowered(std::string_view text);

/// Inlined, since most calls end at the sizes or at the first byte.
[[gnu::always_inline]] constexpr bool iequals(std::string_view a, std::string_view b) {
  if (a.size() != b.size()) return false;
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (a[i] != b[i] && lower(a[i]) != lower(b[i])) return false;
  }
  return true;
}
constexpr bool istarts_with(std::string_view text, std::string_view prefix) {
  return iequals(text.substr(0, prefix.size()), prefix);
}
constexpr bool icontains(std::string_view text, std::string_view part) {
  return !std::ranges::search(text, part, {}, lower, lower).empty();
}

/// For a test that seldom holds. It does not stop at the first byte that passes, so the compiler can test many at once.
bool any_byte(std::string_view text, const auto& test) {
  std::uint8_t found = 0;
  for (const char c : text) found |= static_cast<std::uint8_t>(test(static_cast<unsigned char>(c)));
  return found != 0;
}

/// Without the spaces and tabs at either end.
constexpr std::string_view trim(std::string_view text) {
  const auto is_blank = [](char c) { return c == ' ' || c == '\t'; };
  while (!text.empty() && is_blank(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_blank(text.back())) text.remove_suffix(1);
  return text;
}

/// Editors on Windows put one before UTF-8.
constexpr std::string_view without_byte_order_mark(std::string_view text) {
  return text.substr(text.starts_with("\xef\xbb\xbf") ? 3 : 0);
}

/// Returns what stands before the first `separator`, and leaves in `rest` what follows it.
std::string_view cut(std::string_view& rest, char separator);

/// The enumerator whose number is the place of `name` among `names`.
template <class Enum>
std::optional<Enum> enumerator_named(std::string_view name, const auto& names) {
  const auto found = std::ranges::find(names, name);
  return found == names.end() ? std::nullopt : std::optional(static_cast<Enum>(found - names.begin()));
}

/// The whole of `text` as a decimal number.
std::optional<std::int64_t> to_integer(std::string_view text);

/// A `%` that starts no escape stays as it is, as in the servers behind us.
std::string percent_decoded(std::string_view text);
/// The same, with `+` for a space.
std::string form_decoded(std::string_view text);

/// Safe for a log or a terminal: control characters and bytes outside ASCII become `\xNN`.
std::string printable(std::string_view text);

std::string to_hex(std::string_view bytes);
std::optional<std::string> from_hex(std::string_view text);

/// Makes `out` longer, and returns where the new part starts.
char* extend(std::string& out, std::size_t by);

namespace detail {

class Digits {
 public:
  explicit Digits(std::int64_t number)
      : size_(std::to_chars(digits_.begin(), digits_.end(), number).ptr - digits_.begin()) {}
  const char* data() const { return digits_.data(); }
  std::size_t size() const { return size_; }

 private:
  std::array<char, 20> digits_;
  std::size_t size_;
};

[[gnu::always_inline]] inline std::string_view piece(std::string_view text) { return text; }
inline Digits piece(std::integral auto number) { return Digits(static_cast<std::int64_t>(number)); }
void piece(char) = delete;
[[gnu::always_inline]] inline std::string_view piece(const char* text) { return {text, __builtin_strlen(text)}; }

// Inlined, so that copying a literal is a few stores.
[[gnu::always_inline]] inline void append_pieces(std::string& out, const auto&... pieces) {
  char* end = extend(out, (pieces.size() + ...));
  ((end = std::copy_n(pieces.data(), pieces.size(), end)), ...);
}

}  // namespace detail

/// Appends strings and integers, growing `out` once.
[[gnu::always_inline]] inline void append(std::string& out, const auto&... parts) {
  detail::append_pieces(out, detail::piece(parts)...);
}

[[gnu::always_inline]] inline std::string concat(const auto&... parts) {
  std::string out;
  append(out, parts...);
  return out;
}

/// Appends `text` behind its length, so that no two sequences of parts give the same bytes.
inline void append_delimited(std::string& out, std::string_view text) { append(out, text.size(), ":", text); }

}  // namespace semel
