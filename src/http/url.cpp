#include "http/url.hpp"

#include <boost/url/parse.hpp>
#include <boost/url/url_view.hpp>

#include "base/text.hpp"

namespace semel::http {

Result<Url> Url::parse(std::string_view text) {
  const auto parsed = boost::urls::parse_absolute_uri(trim(text));
  const bool tls = parsed && iequals(parsed->scheme(), "https");
  if (!parsed || (!tls && !iequals(parsed->scheme(), "http")) || parsed->encoded_host().empty() ||
      parsed->encoded_host().size() > 253 || (parsed->has_port() && parsed->port_number() == 0)) {
    return Error{R"(must be a URL such as "http://127.0.0.1:3000" or "https://api.example.com")"};
  }
  if (parsed->has_userinfo()) return Error{"must not hold a user name or a password; send them in a header"};
  const std::uint16_t usual_port = tls ? 443 : 80;
  return Url{tls,
             {parsed->host_address(), parsed->has_port() ? parsed->port_number() : usual_port},
             std::string(parsed->encoded_host_and_port()),
             std::string(parsed->encoded_target())};
}

}  // namespace semel::http
