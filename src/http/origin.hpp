#pragma once

#include <map>
#include <optional>
#include <string>

#include "base/tls.hpp"
#include "http/url.hpp"

namespace semel::http {

/// A server to call.
struct Origin {
  HostPort server;
  std::optional<TlsContext> tls;
  /// Equal for origins that may share connections.
  std::string pool_name;
};

/// Makes origins, and loads each file of authorities once.
class Origins {
 public:
  /// `ca_file` is empty for the system's authorities.
  Result<Origin> make(const Url& url, const std::string& ca_file);

 private:
  std::map<std::string, TlsContext> contexts_;
};

}  // namespace semel::http
