#include "base/text.hpp"

#include <boost/algorithm/hex.hpp>
#include <iterator>

namespace semel {

char* extend(std::string& out, std::size_t by) {
  const auto start = out.size();
  out.append(by, 0);
  return out.data() + start;
}

std::string lowered(std::string_view text) {
  std::string out(text);
  std::ranges::transform(out, out.begin(), lower);
  return out;
}

std::string_view cut(std::string_view& rest, char separator) {
  const auto first = rest.substr(0, rest.find(separator));
  rest.remove_prefix(std::min(rest.size(), first.size() + 1));
  return first;
}

std::optional<std::int64_t> to_integer(std::string_view text) {
  std::int64_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc{} || end != text.end()) return std::nullopt;
  return number;
}

std::string percent_decoded(std::string_view text) {
  std::string out;
  out.reserve(text.size());
  for (const char* at = text.begin(); at != text.end(); ++at) {
    unsigned char byte = 0;
    if (*at == '%' && text.end() - at > 2 && std::from_chars(at + 1, at + 3, byte, 16).ptr == at + 3) {
      out += static_cast<char>(byte);
      at += 2;
    } else {
      out += *at;
    }
  }
  return out;
}

std::string form_decoded(std::string_view text) {
  std::string spaced(text);
  std::ranges::replace(spaced, '+', ' ');
  return percent_decoded(spaced);
}

std::string printable(std::string_view text) {
  std::string out;
  for (const char c : text) {
    if (c >= ' ' && c <= '~') {
      out += c;
    } else {
      append(out, "\\x", to_hex({&c, 1}));
    }
  }
  return out;
}

std::string to_hex(std::string_view bytes) {
  std::string out;
  boost::algorithm::hex_lower(bytes, std::back_inserter(out));
  return out;
}

std::optional<std::string> from_hex(std::string_view text) {
  try {
    return boost::algorithm::unhex(std::string(text));
  } catch (const boost::algorithm::hex_decode_error&) {
    return std::nullopt;
  }
}

}  // namespace semel
