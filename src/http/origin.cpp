#include "http/origin.hpp"

#include "base/text.hpp"

namespace semel::http {

Result<Origin> Origins::make(const Url& url, const std::string& ca_file) {
  if (!url.tls) return Origin{.server = url.server, .pool_name = url.server.text()};
  if (!contexts_.contains(ca_file)) {
    auto tls = TlsContext::for_client(ca_file);
    if (!tls) return tls.error();
    contexts_.emplace(ca_file, std::move(*tls));
  }
  return Origin{url.server, contexts_.at(ca_file), concat(url.server.text(), " tls ", ca_file)};
}

}  // namespace semel::http
