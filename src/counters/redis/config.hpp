#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/address.hpp"
#include "base/tls.hpp"
#include "semel/redis.hpp"

namespace semel::counters::redis {

struct Login {
  std::string user;
  std::string password;
  std::string database;
};

/// What a URL and the options say.
struct Config {
  enum class Kind : std::uint8_t { single, sentinel, cluster };

  /// The error never repeats the text, which can hold a password.
  static Result<Config> parse(std::string_view url, const RedisOptions& options);

  Kind kind = Kind::single;
  std::vector<HostPort> seeds;
  /// Those of their hosts that are not addresses.
  std::vector<std::string> names;
  Login login;
  Login sentinel_login;
  /// The name under which the sentinels know the primary.
  std::string service;
  std::optional<TlsContext> tls;
  RedisOptions options;
};

inline constexpr std::size_t slot_count = 16'384;

/// Of a key whose first braces hold its tag.
std::size_t slot_of(std::string_view key);

}  // namespace semel::counters::redis
