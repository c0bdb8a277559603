#include "config/load.hpp"

#include <toml++/toml.h>

#include <cstdlib>
#include <filesystem>

#include "base/file.hpp"
#include "base/process_limits.hpp"
#include "base/text.hpp"
#include "config/sections.hpp"

namespace semel::config {
namespace {

constexpr std::size_t max_file_bytes = std::size_t{16} << 20;

std::string_view line_of(std::string_view text, std::size_t number) {
  for (; number > 1; --number) cut(text, '\n');
  return cut(text, '\n');
}

toml::table parse_file(const std::string& path) {
  const auto text = read_file(path, max_file_bytes);
  if (!text) throw Failure(text.error().message);
  try {
    return toml::parse(*text, path);
  } catch (const toml::parse_error& error) {
    const auto cause = error.description();
    std::string_view hint;
    if (icontains(cause, "utf-8") || cause.find("\\u0000") != std::string_view::npos) hint = "; save the file as UTF-8";
    if (icontains(cause, "escape sequence")) hint = "; put text with backslashes in 'single quotes'";
    const auto line = line_of(*text, error.source().begin.line);
    // The first two bytes of the curly quotes, the long dashes and the odd spaces.
    if (line.find("\xe2\x80") != std::string_view::npos) {
      hint = "; use straight quotes and plain dashes, not curly ones";
    }
    throw Failure(concat(path, ":", error.source().begin.line, ": ", printable(cause), hint));
  }
}

void add_limit_flags(const Flags& flags, toml::table& root) {
  if (auto* lone = root.get_as<std::string>("limits")) root.insert_or_assign("limits", toml::array{lone->get()});
  auto* sections = root.emplace<toml::table>("limit").first->second.as_table();
  auto* names = root.emplace<toml::array>("limits").first->second.as_array();
  if (sections == nullptr || names == nullptr) return;
  int number = 1;
  for (const auto& rate : flags.limits) {
    std::string name = "default";
    while (sections->contains(name)) name = concat("default-", ++number);
    if (const auto limit = Limit::parse(rate); !limit) throw Failure("--limit: " + limit.error().message);
    sections->insert(name, toml::table{{"rate", rate}, {"by", "caller"}});
    names->push_back(name);
  }
}

/// Flags become settings of the file, so that one piece of code checks both.
toml::table read_document(const Flags& flags) {
  auto root = flags.config ? parse_file(*flags.config) : toml::table();
  if (flags.upstream) root.insert_or_assign("upstream", *flags.upstream);
  if (flags.listen) root.insert_or_assign("listen", *flags.listen);
  if (flags.ledger) root.insert_or_assign("ledger", *flags.ledger);
  if (!flags.trusted_proxies.empty()) {
    toml::array networks;
    for (const auto& network : flags.trusted_proxies) networks.push_back(network);
    root.insert_or_assign("trusted_proxies", std::move(networks));
  }
  if (!flags.limits.empty()) add_limit_flags(flags, root);
  return root;
}

LedgerSettings read_ledger(const Value& root, const Flags& flags) {
  LedgerSettings ledger;
  if (const auto v = root["migrate"]) ledger.migrate = v.flag();
  const auto value = root["ledger"];
  if (!value) {
    if (std::getenv("KUBERNETES_SERVICE_HOST") != nullptr || std::getenv("SEMEL_IN_IMAGE") != nullptr) {
      value.fail(R"(has to be named under Kubernetes and in a container, where the default file would vanish; )"
                 R"(put it on a volume, as in "sqlite:/data/semel.db")");
    }
    ledger.sqlite_path = std::filesystem::path(flags.config.value_or("")).parent_path() / "semel.db";
    return ledger;
  }
  const auto text = value.text();
  auto path = trim(text);
  if (istarts_with(path, "postgres://") || istarts_with(path, "postgresql://")) {
    ledger.postgres_url = concat("postgres", path.substr(path.find(':')));
    return ledger;
  }
  if (!iequals(cut(path, ':'), "sqlite") || path.empty()) {
    value.fail(R"(must be "sqlite:" and a path, as in "sqlite:semel.db", or a postgres:// URL)");
  }
  if (path == ":memory:") value.fail("must be a file, or a restart would forget every key");
  if (path.starts_with("//")) path.remove_prefix(2);
  ledger.sqlite_path = value.beside_file(std::string(path));
  return ledger;
}

std::string read_origin(const Value& item) {
  if (item.text() == "*") return "*";
  const auto url = item.url();
  if (url.target.size() > 1) item.fail(R"(an origin has no path, as in "https://shop.example")");
  return lowered(concat(url.tls ? "https://" : "http://", url.authority));
}

void read_counters(const Value& root, CounterSettings& counters) {
  if (const auto v = root["counters"]; v && !iequals(trim(v.text()), "memory")) {
    counters.redis_url = trim(v.text());
    if (!istarts_with(counters.redis_url, "redis")) {
      v.fail(R"(must be "memory", or a URL such as "redis://127.0.0.1:6379")");
    }
  }
  if (const auto v = root["counters_prefix"]) counters.redis.prefix = v.text();
  if (const auto v = root["counters_timeout"]) counters.redis.timeout = v.duration();
  if (const auto v = root["counters_lease"]) counters.redis.lease = v.duration(std::chrono::milliseconds{100});
  if (const auto v = root["counters_ca"]) counters.redis.ca_file = v.path();
}

void read_admin(const Value& section, Settings& settings) {
  if (!section) return;
  section.allow_only({"listen", "token", "token_file", "limits_token"});
  auto& admin = settings.admin.emplace();
  if (const auto v = section["listen"]) admin.listen = v.checked(HostPort::parse(v.text()));
  if (section["token"] && section["token_file"]) section.fail("has a token or a token_file, not both");
  admin.token_file = section["token_file"] ? section["token_file"].path() : section.beside_file("semel-admin-token");
  if (const auto v = section["limits_token"]) admin.limits_token = trim(v.nonempty_text());
  if (const auto v = section["token"]) {
    admin.token = trim(v.text());
    if (admin.token.empty()) v.fail("must not be empty; leave it out to have one made");
    if (admin.token.size() < 16) settings.warnings.push_back(v.located("under 16 characters, a token can be guessed"));
  }
}

void read_server(const Value& root, Settings& settings) {
  if (const auto v = root["listen"]) settings.listen = v.checked(HostPort::parse(v.text()));
  if (const auto tls = root["tls"]) {
    tls.allow_only({"certificate", "key"});
    if (!tls["certificate"] || !tls["key"]) tls.fail("needs a certificate and a key");
    settings.tls = {tls["certificate"].path(), tls["key"].path()};
  }
  if (const auto v = root["threads"]) settings.threads = static_cast<int>(v.integer(1, 256));
  read_counters(root, settings.counters);
  read_admin(root["admin"], settings);
  if (const auto v = root["drain_delay"]) settings.drain_delay = v.duration({});
  settings.trusted_proxies = root["trusted_proxies"].networks();
  for (const auto& item : root["cors_origins"].list()) settings.cors_origins.push_back(read_origin(item));
  if (const auto v = root["access_log"]) settings.access_log = v.text() == "stdout" ? "stdout" : v.path();
  if (const auto v = root["client_timeout"]) settings.client_timeout = v.duration();
  if (const auto v = root["idle_timeout"]) settings.idle_timeout = v.duration();
  if (const auto v = root["drain_timeout"]) settings.drain_timeout = v.duration({});
  if (const auto v = root["max_connections"]) settings.max_connections = v.integer(1, 10'000'000);
  if (const auto v = root["max_buffered"]) settings.max_buffered = v.size(10 << 20, std::int64_t{1} << 40);
  if (const auto v = root["max_ledger_size"]) {
    settings.max_ledger_size = static_cast<std::int64_t>(v.size(1 << 20, std::int64_t{1} << 40));
  }
}

/// A quarter of the memory, if that is less than the usual default, but enough for the largest body that a route takes.
std::size_t default_max_buffered(const Settings& settings) {
  auto most = static_cast<std::size_t>(usable_memory() / 4);
  const auto allow = [&](const RouteSettings& route) {
    most = std::max({most, route.idempotency.max_request_size, route.idempotency.max_reply_size,
                     route.webhook ? route.webhook->max_size : 0});
  };
  allow(settings.unmatched);
  std::ranges::for_each(settings.routes, allow);
  return std::min(most, settings.max_buffered);
}

template <class Read>
auto read_checked(const Flags& flags, Read read) -> Result<decltype(read(std::declval<Value>()))> {
  try {
    const auto document = read_document(flags);
    const Value root(&document, "");
    root.allow_only({"listen",         "tls",           "upstream",        "upstream_timeout",
                     "upstream_host",  "upstream_ca",   "threads",         "ledger",
                     "migrate",        "counters",      "counters_prefix", "counters_timeout",
                     "counters_lease", "counters_ca",   "trusted_proxies", "limits",
                     "cors_origins",   "access_log",    "client_timeout",  "idle_timeout",
                     "drain_delay",    "drain_timeout", "admin",           "max_connections",
                     "max_buffered",   "identity",      "limit",           "idempotency",
                     "budget",         "destination",   "route",           "encoded_slashes",
                     "max_ledger_size"});
    return read(root);
  } catch (const Failure& failure) {
    return failure.error();
  }
}

}  // namespace

Result<Settings> load(const Flags& flags) {
  return read_checked(flags, [&](const Value& root) {
    Settings settings;
    read_server(root, settings);
    settings.ledger = read_ledger(root, flags);
    read_identity(root["identity"], settings);
    read_limits(root["limit"], settings);
    read_budgets(root["budget"], settings);
    read_destinations(root["destination"], settings);
    read_routes(root, settings);
    if (!root["max_buffered"]) settings.max_buffered = default_max_buffered(settings);
    return settings;
  });
}

Result<LedgerSettings> load_ledger(const Flags& flags) {
  return read_checked(flags, [&](const Value& root) { return read_ledger(root, flags); });
}

}  // namespace semel::config
