#include "counters/redis/config.hpp"

#include <boost/crc.hpp>

#include "base/text.hpp"

namespace semel::counters::redis {
namespace {

Result<> read_path(std::string_view rest, Config& config) {
  auto path = cut(rest, '?');
  if (config.kind == Config::Kind::sentinel) {
    config.service = percent_decoded(cut(path, '/'));
    if (config.service.empty()) {
      return Error{"a Sentinel URL ends in the primary's name, as in redis-sentinel://a,b,c/mymaster"};
    }
  }
  if (!path.empty() && (to_integer(path).value_or(-1) < 0 || (config.kind == Config::Kind::cluster && path != "0"))) {
    return Error{"the URL's path must be a database's number, and a cluster has only 0"};
  }
  if (path != "0") config.login.database = path;
  while (!rest.empty()) {
    auto value = cut(rest, '&');
    const auto name = cut(value, '=');
    if (name != "sentinel_user" && name != "sentinel_password") {
      return Error{"the URL's query may have only sentinel_user and sentinel_password"};
    }
    (name == "sentinel_user" ? config.sentinel_login.user : config.sentinel_login.password) = percent_decoded(value);
  }
  return {};
}

}  // namespace

// A list of hosts is not a URL that a parser of URLs takes.
Result<Config> Config::parse(std::string_view url, const RedisOptions& options) {
  Config config{.options = options};
  auto rest = trim(url);
  const auto scheme = lowered(cut(rest, ':'));
  std::string_view kind = scheme;
  const auto protocol = cut(kind, '-');
  if ((protocol != "redis" && protocol != "rediss") || (!kind.empty() && kind != "sentinel" && kind != "cluster") ||
      !rest.starts_with("//")) {
    return Error{"the URL must start with redis://, redis-sentinel:// or redis-cluster://, and with rediss for TLS"};
  }
  if (!kind.empty()) config.kind = kind == "cluster" ? Kind::cluster : Kind::sentinel;
  rest.remove_prefix(2);

  if (const auto at = rest.substr(0, rest.find("?sentinel_")).rfind('@'); at != std::string_view::npos) {
    auto secret = rest.substr(0, at);
    if (secret.find(':') != std::string_view::npos) config.login.user = percent_decoded(cut(secret, ':'));
    config.login.password = percent_decoded(secret);
    rest.remove_prefix(at + 1);
  }
  auto hosts = rest.substr(0, rest.find_first_of("/?"));
  rest.remove_prefix(hosts.size() + (rest.substr(hosts.size()).starts_with('/') ? 1 : 0));
  do {
    const auto host = cut(hosts, ',');
    const bool has_port = host.find(':', host.rfind(']') + 1) != std::string_view::npos;
    const auto seed = HostPort::parse(has_port ? std::string(host)
                                               : concat(host, config.kind == Kind::sentinel ? ":26379" : ":6379"));
    if (!seed || host.empty() || host.starts_with(':')) {
      return Error{"the URL needs a host, and its port must be a number"};
    }
    config.seeds.push_back(*seed);
    if (!Address::parse(seed->host)) config.names.push_back(seed->host);
  } while (!hosts.empty());
  if (config.kind == Kind::single && config.seeds.size() > 1) {
    return Error{"several hosts need redis-sentinel:// or redis-cluster://"};
  }
  if (const auto read = read_path(rest, config); !read) return read.error();

  if (options.prefix.find_first_of("{}") != std::string::npos) return Error{"the prefix must not hold braces"};
  if (options.timeout < std::chrono::milliseconds{1} || options.lease < std::chrono::milliseconds{1} ||
      options.lease > Limit::max_window) {
    return Error{"the time-out and the lease must be from 1ms to 366 days"};
  }
  if (protocol != "rediss" && !options.ca_file.empty()) return Error{"a file of authorities needs a rediss URL"};
  if (protocol == "rediss") {
    auto tls = TlsContext::for_client(options.ca_file);
    if (!tls) return tls.error();
    config.tls = std::move(*tls);
  }
  return config;
}

std::size_t slot_of(std::string_view key) {
  cut(key, '{');
  const auto tag = cut(key, '}');
  boost::crc_xmodem_t crc;
  crc.process_bytes(tag.data(), tag.size());
  return crc.checksum() % slot_count;
}

}  // namespace semel::counters::redis
