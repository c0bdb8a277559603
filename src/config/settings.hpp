#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/address.hpp"
#include "http/url.hpp"
#include "rules/keys.hpp"
#include "rules/name_patterns.hpp"
#include "rules/routes.hpp"
#include "rules/signatures.hpp"
#include "semel/budget.hpp"
#include "semel/redis.hpp"
#include "semel/relay.hpp"

namespace semel::config {

using http::Url;

struct UpstreamSettings {
  /// Its target has no query and no last slash.
  std::optional<Url> url;
  Duration timeout = std::chrono::seconds{60};
  bool preserve_host = true;
  /// Empty for the system's authorities.
  std::string ca_file;
  rules::EncodedSlashes encoded_slashes = rules::EncodedSlashes::refuse;
};

struct KeyPart {
  enum class Kind : std::uint8_t { caller, route, ip, tenant, header, param };
  Kind kind;
  std::string name;

  bool tells_callers_apart() const { return kind != Kind::route; }
};

/// A limit's numbers for one caller, tenant or address.
struct Override {
  enum class Kind : std::uint8_t { caller, tenant, ip };
  static constexpr std::array<std::string_view, 3> kind_names{"caller", "tenant", "ip"};

  Kind kind = Kind::caller;
  std::string name;
  Limit limit;
};

struct LimitSettings {
  std::string name;
  Limit limit;
  std::vector<KeyPart> by{{KeyPart::Kind::caller}, {KeyPart::Kind::route}};
  /// By their names as they are written.
  std::map<std::string, Override> overrides;
  Duration max_wait{};
  bool shadow = false;
  /// It counts an LLM call's real usage.
  bool counts_tokens = false;
  std::size_t max_memory = LimiterOptions{}.max_memory;
  OnStoreFailure on_store_failure = OnStoreFailure::local;
};

struct BudgetSettings {
  std::string name;
  BudgetLimits limits;
  /// Patterns; none for every model.
  std::vector<std::string> models;
  Duration max_wait = std::chrono::seconds{60};
  OnStoreFailure on_store_failure = OnStoreFailure::local;
};

struct IdempotencySettings {
  bool enabled = true;
  bool transactional = false;
  bool required = false;
  Duration wait = std::chrono::milliseconds{200};
  Duration lease = std::chrono::seconds{10};
  Duration retention = std::chrono::hours{24};
  rules::ReplyPolicy policy;
  std::string use_case;
  /// Besides Authorization and Cookie. None for the rule on names.
  std::optional<std::vector<std::string>> credential_headers;
  rules::NamePatterns ignore_headers;
  rules::NamePatterns ignore_cookies;
  std::size_t max_request_size = std::size_t{10} << 20;
  std::size_t max_reply_size = std::size_t{10} << 20;

  bool is_credential(std::string_view header) const;
  /// Authorization, Cookie, or one of the `credential_headers`.
  bool names_credential(std::string_view header) const;
  /// A wider rule on names, for where a wrong guess costs nothing. Fingerprints of version 1 depend on it.
  bool may_be_credential(std::string_view header) const;
};

struct DestinationSettings {
  /// Its limiters are not filled in.
  Destination destination;
  /// Indexes into Settings::limits.
  std::vector<std::size_t> limits;
  /// Set for a webhook route's, which delivers to the upstream.
  std::optional<rules::WebhookScheme> scheme;
};

struct WebhookSettings {
  /// An index into Settings::destinations.
  std::size_t destination = 0;
  std::size_t max_size = std::size_t{25} << 20;
  /// The route's own, which are all that a correctly signed request is charged to.
  std::vector<std::size_t> limits;
};

struct RouteSettings {
  /// Empty for the requests that match no route.
  std::string match;
  rules::RoutePattern pattern;
  UpstreamSettings upstream;
  /// Indexes into Settings::limits, with the inherited ones.
  std::vector<std::size_t> limits;
  bool inherit_limits = true;
  std::int64_t cost = 1;
  IdempotencySettings idempotency;
  std::size_t stripped_segments = 0;
  std::vector<std::pair<std::string, std::string>> set_headers;
  bool require_identity = false;
  std::optional<WebhookSettings> webhook;
  /// Indexes into Settings::budgets.
  std::vector<std::size_t> budgets;
  /// It has a budget, or a limit that counts tokens.
  bool meters_calls = false;
};

struct JwtSettings {
  /// Exactly one of these three is set.
  std::optional<Url> jwks_url;
  std::string jwks_file;
  std::string secret;

  std::string jwks_ca_file;
  std::vector<std::string> issuers;
  std::vector<std::string> audiences;
  std::string principal_claim = "sub";
  std::string tenant_claim;
  /// A token without `tenant_claim` passes with no tenant.
  bool tenant_optional = false;

  bool operator==(const JwtSettings&) const = default;
};

struct KnownKey {
  std::string caller;
  std::string tenant;
};

struct IdentitySettings {
  std::string header;
  std::string tenant_header;
  std::vector<Network> trusted_from;
  std::optional<JwtSettings> jwt;
  /// By the key's SHA-256, as bytes.
  std::map<std::string, KnownKey, std::less<>> keys;
  std::string api_key;
  std::string cookie;
};

struct LedgerSettings {
  /// Exactly one of these two is set.
  std::string sqlite_path;
  std::string postgres_url;
  bool migrate = true;

  bool operator==(const LedgerSettings&) const = default;
};

struct CounterSettings {
  /// Empty for memory.
  std::string redis_url;
  RedisOptions redis;

  bool operator==(const CounterSettings&) const = default;
};

struct AdminSettings {
  HostPort listen{"127.0.0.1", 8081};
  /// Empty for the one in the file, which is made if it is missing.
  std::string token;
  std::string token_file;
  /// Opens /v1/limits alone. Empty for none.
  std::string limits_token;

  bool operator==(const AdminSettings&) const = default;
};

struct TlsSettings {
  std::string certificate;
  std::string key;
};

/// Everything here has been checked.
struct Settings {
  HostPort listen{"127.0.0.1", 8080};
  std::optional<TlsSettings> tls;
  /// 0 for the CPUs that the process may use.
  int threads = 0;
  LedgerSettings ledger;
  CounterSettings counters;
  std::optional<AdminSettings> admin;
  std::vector<Network> trusted_proxies;
  std::vector<std::string> cors_origins;
  std::string access_log;
  Duration client_timeout = std::chrono::seconds{30};
  Duration idle_timeout = std::chrono::seconds{75};
  Duration drain_delay{};
  Duration drain_timeout = std::chrono::seconds{30};
  std::size_t max_connections = 50'000;
  std::size_t max_buffered = std::size_t{256} << 20;
  /// 0 for the default.
  std::int64_t max_ledger_size = 0;

  IdentitySettings identity;
  std::vector<LimitSettings> limits;
  std::vector<BudgetSettings> budgets;
  std::vector<RouteSettings> routes;
  RouteSettings unmatched;
  std::vector<DestinationSettings> destinations;

  bool has_gateway() const {
    return unmatched.upstream.url ||
           std::ranges::any_of(routes, [](const auto& route) { return route.upstream.url.has_value(); });
  }

  /// What is allowed but probably not meant.
  std::vector<std::string> warnings;
};

}  // namespace semel::config
