#include <set>

#include "base/text.hpp"
#include "config/sections.hpp"
#include "http/head.hpp"
#include "rules/known_headers.hpp"

namespace semel::config {
namespace {

constexpr std::int64_t max_body_setting = 512 << 20;

void read_upstream(const Value& section, UpstreamSettings& upstream) {
  if (const auto v = section["upstream"]) {
    auto url = v.url();
    if (url.target.find('?') != std::string::npos) v.fail("must not have a query");
    while (url.target.ends_with('/')) url.target.pop_back();
    upstream.url = std::move(url);
  }
  if (const auto v = section["upstream_timeout"]) upstream.timeout = v.duration();
  if (const auto v = section["upstream_host"]) upstream.preserve_host = v.choice({"preserve", "upstream"}) == 0;
  if (const auto v = section["upstream_ca"]) upstream.ca_file = v.path();
  if (const auto v = section["encoded_slashes"]) {
    upstream.encoded_slashes = static_cast<rules::EncodedSlashes>(v.choice({"refuse", "literal"}));
  }
}

/// A route's patterns add to those of [idempotency].
void add_patterns(const Value& list, rules::NamePatterns& patterns) {
  for (const auto& item : list.list()) {
    const std::string pattern(trim(item.text()));
    const auto separates = [](unsigned char c) { return c <= ' ' || c == ',' || c == ';' || c == '='; };
    if (pattern.empty() || pattern.ends_with(':') || std::ranges::any_of(pattern, separates)) {
      item.fail(concat("\"", printable(pattern), R"(" is not one name; write a list, such as ["one", "more-*"])"));
    }
    patterns.add(pattern);
  }
}

void warn_of_ignored_credentials(const Value& section, const IdempotencySettings& read, Settings& settings) {
  const auto warn = [&](const Value& list, std::string_view name) {
    settings.warnings.push_back(list.located(concat("leaves out ", name, ", so different callers can share replies")));
  };
  for (const auto* name : {"Authorization", "Cookie", "X-Api-Key"}) {
    if (section["ignore_headers"] && read.ignore_headers.matches(name)) warn(section["ignore_headers"], name);
  }
  if (section["ignore_cookies"] && read.ignore_cookies.matches("session")) warn(section["ignore_cookies"], "session");
}

void read_idempotency(const Value& section, Settings& settings, IdempotencySettings& out) {
  section.allow_only({"required", "wait", "lease", "retention", "remember_refusals", "release_on", "mode", "use_case",
                      "credential_headers", "ignore_headers", "ignore_cookies", "max_request_size", "max_reply_size"});
  if (const auto v = section["mode"]) {
    const Names modes{"guarded", "repeatable", "off", "transactional"};
    const auto mode = modes.at(v.choice(modes));
    out.transactional = mode == "transactional";
    if (out.transactional && settings.ledger.postgres_url.empty()) {
      v.fail("transactional mode needs a PostgreSQL ledger, in the application's own database");
    }
    out.policy.repeatable = mode == "repeatable";
    out.enabled = mode != "off";
  }
  if (const auto v = section["required"]) {
    out.required = v.flag();
    if (out.required && !out.enabled) v.fail(R"(a key cannot be required where the mode is "off")");
  }
  if (const auto v = section["wait"]) out.wait = v.duration({});
  if (const auto v = section["lease"]) out.lease = v.duration(std::chrono::milliseconds{100});
  if (const auto v = section["retention"]) out.retention = v.duration();
  if (const auto v = section["remember_refusals"]) out.policy.remember_refusals = v.flag();
  if (const auto v = section["release_on"]) {
    out.policy.release_on.clear();
    for (const auto& item : v.list()) out.policy.release_on.push_back(static_cast<int>(item.integer(300, 599)));
  }
  if (const auto v = section["use_case"]) out.use_case = v.text();
  if (const auto v = section["credential_headers"]) {
    auto& names = out.credential_headers.emplace();
    for (const auto& item : v.list()) names.push_back(item.header_name());
  }
  add_patterns(section["ignore_headers"], out.ignore_headers);
  add_patterns(section["ignore_cookies"], out.ignore_cookies);
  warn_of_ignored_credentials(section, out, settings);
  const auto most = std::min(max_body_setting, static_cast<std::int64_t>(settings.max_buffered));
  if (const auto v = section["max_request_size"]) out.max_request_size = v.size(0, most);
  if (const auto v = section["max_reply_size"]) out.max_reply_size = v.size(0, most);
}

std::int64_t read_cost(const Value& value, const RouteSettings& route, const Settings& settings) {
  const auto cost = value.integer(0, Limit::max_quota);
  for (const auto index : route.limits) {
    const auto& limit = settings.limits[index];
    if (limit.limit.algorithm == Algorithm::concurrent || limit.shadow || !limit.overrides.empty()) continue;
    if (cost > limit.limit.capacity()) value.fail(concat("is more than the limit \"", limit.name, "\" can ever admit"));
  }
  return cost;
}

std::size_t read_prefix(const Value& value, const rules::RoutePattern& pattern) {
  const auto prefix = value.checked(rules::RoutePattern::parse(value.text())).segments;
  const auto same = [](const auto& a, const auto& b) {
    return a.kind == b.kind && a.text == b.text && a.kind != rules::RoutePattern::Kind::rest;
  };
  if (std::ranges::mismatch(prefix, pattern.segments, same).in1 != prefix.end()) {
    value.fail("must be the first whole segments of the route's path");
  }
  return prefix.size();
}

void read_set_headers(const Value& section, bool verifies_callers, RouteSettings& route) {
  for (const auto& [name, entry] : section.members()) {
    if (!http::is_header_name(name) || http::is_framing_header(name)) entry.fail("this header cannot be set");
    const auto value = entry.text();
    if (!http::is_header_value(value)) entry.fail("holds a line break or another control character");
    const bool secret = entry.uses_environment() || IdempotencySettings{}.may_be_credential(name);
    if (secret && !verifies_callers) {
      entry.fail("a secret here needs require_identity = true, or anyone who reaches the gateway could use it");
    }
    route.set_headers.emplace_back(name, trim(value));
  }
}

void read_metering(const Value& budgets, const Settings& settings, RouteSettings& route) {
  Names known;
  for (const auto& budget : settings.budgets) known.push_back(budget.name);
  add_named(budgets, "budget", known, route.budgets);
  constexpr auto most = Admission::max_charges - Budget::max_charges;
  if (!route.budgets.empty() && route.limits.size() > most) {
    budgets.fail(concat("a route with budgets has at most ", most, " limits"));
  }
  route.meters_calls = !route.budgets.empty() || std::ranges::any_of(route.limits, [&](std::size_t i) {
    return settings.limits[i].counts_tokens;
  });
}

RouteSettings read_route(const Value& section, Settings& settings) {
  section.allow_only({"match", "limits", "inherit_limits", "cost", "idempotency", "upstream", "upstream_timeout",
                      "upstream_host", "upstream_ca", "strip_prefix", "set_headers", "require_identity", "webhook",
                      "budgets", "encoded_slashes"});
  const auto match = section["match"];
  if (!match) section.fail(R"(needs a match, such as match = "POST /orders/{id}")");
  RouteSettings route = settings.unmatched;
  route.match = trim(match.text());
  route.pattern = match.checked(rules::RoutePattern::parse(route.match));
  if (!section["budgets"].list().empty()) {
    // A provider serves its own name only, and a long reply may start after minutes.
    route.upstream.preserve_host = false;
    route.upstream.timeout = std::max<Duration>(route.upstream.timeout, std::chrono::seconds{600});
  }
  read_upstream(section, route.upstream);
  // Another proxy may ask the admin listener about a route, and forward the request itself.
  if (!route.upstream.url && (!settings.admin || section["webhook"])) {
    section.fail("needs an upstream, of its own or at the top level");
  }
  if (const auto v = section["inherit_limits"]) route.inherit_limits = v.flag();
  if (!route.inherit_limits) route.limits.clear();
  add_limits(section["limits"], settings, route.limits);
  read_metering(section["budgets"], settings, route);
  if (const auto v = section["cost"]) route.cost = read_cost(v, route, settings);
  read_idempotency(section["idempotency"], settings, route.idempotency);
  if (const auto v = section["strip_prefix"]) route.stripped_segments = read_prefix(v, route.pattern);
  if (const auto v = section["require_identity"]) {
    route.require_identity = v.flag();
    const auto& identity = settings.identity;
    if (route.require_identity && identity.header.empty() && !identity.jwt && identity.keys.empty()) {
      v.fail("needs a source in [identity] that verifies callers: header, jwt or keys");
    }
  }
  const auto webhook = section["webhook"];
  read_set_headers(section["set_headers"], route.require_identity || webhook, route);
  if (webhook) {
    if (route.require_identity) webhook.fail("a webhook's signature is its identity, so leave require_identity out");
    route.webhook = read_webhook(webhook, route, settings);
    add_limits(section["limits"], settings, route.webhook->limits);
  }
  return route;
}

}  // namespace

bool IdempotencySettings::names_credential(std::string_view header) const {
  const auto is_it = [&](std::string_view name) { return iequals(name, header); };
  return is_it("Authorization") || is_it("Cookie") ||
         (credential_headers && std::ranges::any_of(*credential_headers, is_it));
}

bool IdempotencySettings::is_credential(std::string_view header) const {
  return names_credential(header) || (!credential_headers && rules::looks_like_credential(header));
}

bool IdempotencySettings::may_be_credential(std::string_view header) const {
  if (names_credential(header)) return true;
  if (credential_headers) return false;
  if (iequals(header, "Idempotency-Key")) return false;
  constexpr std::array<std::string_view, 5> words{"auth", "token", "key", "session", "secret"};
  return std::ranges::any_of(words, [&](auto word) { return icontains(header, word); });
}

void read_routes(const Value& root, Settings& settings) {
  read_upstream(root, settings.unmatched.upstream);
  add_limits(root["limits"], settings, settings.unmatched.limits);
  read_metering(root["budgets"], settings, settings.unmatched);
  read_idempotency(root["idempotency"], settings, settings.unmatched.idempotency);

  std::set<std::string> shapes;
  std::set<std::size_t> used(settings.unmatched.limits.begin(), settings.unmatched.limits.end());
  for (const auto& section : root["route"].list()) {
    const auto& route = settings.routes.emplace_back(read_route(section, settings));
    if (!shapes.insert(route.pattern.shape()).second) {
      section["match"].fail("an earlier route matches the same requests");
    }
    used.insert(route.limits.begin(), route.limits.end());
  }
  for (const auto& destination : settings.destinations) {
    used.insert(destination.limits.begin(), destination.limits.end());
  }
  if (!settings.has_gateway() && settings.destinations.empty() && !settings.admin) {
    throw Failure(
        R"(there is no upstream; give --upstream http://127.0.0.1:3000, or set upstream at the top of the file)");
  }
  for (std::size_t i = 0; i < settings.budgets.size(); ++i) {
    if (std::ranges::any_of(settings.routes,
                            [i](const RouteSettings& route) { return std::ranges::count(route.budgets, i) > 0; })) {
      continue;
    }
    settings.warnings.push_back(
        root["budget"][settings.budgets[i].name].located("limits nothing, because no route's `budgets` names it"));
  }
  for (std::size_t i = 0; i < settings.limits.size(); ++i) {
    if (used.contains(i)) continue;
    settings.warnings.push_back(
        root["limit"][settings.limits[i].name].located("limits nothing, because neither the top-level `limits` nor a "
                                                       "route's names it; only POST /v1/limits can use it"));
  }
}

}  // namespace semel::config
