#include "http/head.hpp"

#include <ostream>  // Beast's status.hpp needs it and does not include it.

#include <boost/beast/http/status.hpp>
#include <ctime>

namespace semel::http {

Headers::Found RequestHead::find_parameter(std::string_view name) const {
  Headers::Found found;
  for (auto rest = query(); !rest.empty();) {
    auto value = cut(rest, '&');
    if (form_decoded(cut(value, '=')) != name) continue;
    if (found.count == 0) found.value = value;
    ++found.count;
  }
  return found;
}

std::string_view reason_for(int status) {
  namespace beast = boost::beast::http;
  const auto known = beast::int_to_status(static_cast<unsigned>(status));
  return known == beast::status::unknown ? "" : std::string_view(beast::obsolete_reason(known));
}

std::string_view format_date(Time time) {
  thread_local std::optional<std::time_t> formatted;
  thread_local std::array<char, 30> text{};
  const std::time_t second = std::chrono::floor<std::chrono::seconds>(time).time_since_epoch().count();
  if (second != formatted) {
    formatted = second;
    std::tm parts{};
    (void)gmtime_r(&second, &parts);
    if (std::strftime(text.data(), text.size(), "%a, %d %b %Y %T GMT", &parts) == 0) text[0] = 0;
  }
  return text.data();
}

}  // namespace semel::http
