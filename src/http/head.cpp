#include "http/head.hpp"

#include <ostream>  // Beast's status.hpp needs it and does not include it.

#include <boost/beast/http/status.hpp>
#include <ctime>

namespace semel::http {

Head::Found Head::find(std::string_view name) const {
  Found found;
  for (const auto& field : fields) {
    if (iequals(field.name, name) && found.count++ == 0) found.value = field.value;
  }
  return found;
}

Head::Found Head::find_parameter(std::string_view name) const {
  Found found;
  for (auto rest = query(); !rest.empty();) {
    auto field = cut(rest, '&');
    if (form_decoded(cut(field, '=')) == name && found.count++ == 0) found.value = field;
  }
  return found;
}

bool is_field_name(std::string_view text) {
  const auto in_token = [](char c) {
    return is_alphanumeric(c) || (c != 0 && std::strchr("!#$%&'*+-.^_`|~", c) != nullptr);
  };
  return !text.empty() && std::ranges::all_of(text, in_token);
}

bool is_field_value(std::string_view text) {
  return std::ranges::none_of(text, [](unsigned char c) { return (c < ' ' && c != '\t') || c == 0x7f; });
}

bool is_framing_field(std::string_view name) {
  constexpr std::array<std::string_view, 10> names{"Connection",        "Content-Length",   "Expect", "Host",
                                                   "Keep-Alive",        "Proxy-Connection", "TE",     "Trailer",
                                                   "Transfer-Encoding", "Upgrade"};
  return std::ranges::any_of(names, [&](std::string_view each) { return iequals(name, each); });
}

std::string_view reason_for(int status) {
  namespace beast = boost::beast::http;
  const auto known = beast::int_to_status(static_cast<unsigned>(status));
  return known == beast::status::unknown ? "" : std::string_view(beast::obsolete_reason(known));
}

std::string_view current_date() {
  thread_local std::time_t written_at = 0;
  thread_local std::array<char, 30> text{};
  if (const auto second = std::time(nullptr); second != written_at) {
    written_at = second;
    std::tm parts{};
    (void)gmtime_r(&second, &parts);
    if (std::strftime(text.data(), text.size(), "%a, %d %b %Y %T GMT", &parts) == 0) text[0] = 0;
  }
  return text.data();
}

}  // namespace semel::http
