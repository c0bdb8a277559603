#pragma once

#include <string>
#include <string_view>

#include "base/address.hpp"

namespace semel::http {

struct Url {
  /// The error never repeats the text, because a URL can hold a secret.
  static Result<Url> parse(std::string_view text);

  bool tls = false;
  HostPort server;
  /// As the Host header wants it.
  std::string authority;
  /// The path and the query, still encoded.
  std::string target;

  /// The same as a request has it, which always begins with a slash.
  std::string request_target() const { return target.starts_with('/') ? target : "/" + target; }

  bool operator==(const Url&) const = default;
};

}  // namespace semel::http
