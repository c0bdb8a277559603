#include "base/json.hpp"
#include "config/sections.hpp"
#include "http/head.hpp"
#include "ledger/outbox.hpp"

namespace semel::config {
namespace {

using rules::WebhookScheme;

void read_delivery(const Value& section, Destination& destination) {
  if (const auto v = section["retry"]) {
    destination.retry.clear();
    for (const auto& item : v.list()) destination.retry.push_back(item.duration());
  }
  if (const auto v = section["timeout"]) destination.timeout = v.duration();
  if (const auto v = section["lease"]) destination.lease = v.duration(std::chrono::milliseconds{100});
  if (const auto v = section["concurrency"]) destination.concurrency = static_cast<int>(v.integer(1, 10'000));
}

void read_generic_scheme(const Value& section, WebhookScheme& scheme) {
  const bool generic = scheme.provider == WebhookScheme::Provider::hmac;
  for (const auto* name : {"header", "prefix", "encoding", "algorithm", "id_header", "id_field", "event_headers"}) {
    if (section[name] && !generic) section[name].fail(R"(is only for provider = "hmac")");
  }
  if (!generic) return;
  if (!section["header"]) section.fail("needs the header that holds the signature");
  scheme.header = section["header"].header_name();
  if (const auto v = section["prefix"]) {
    scheme.prefix = v.text();
    if (!http::is_header_value(scheme.prefix) || scheme.prefix.find(',') != std::string::npos) {
      v.fail("holds a comma or a control character");
    }
  }
  if (const auto v = section["encoding"]) scheme.base64 = v.choice({"hex", "base64"}) == 1;
  if (const auto v = section["algorithm"]) scheme.hash = static_cast<Hash>(v.choice({"sha1", "sha256", "sha512"}));
  if (const auto v = section["id_header"]) scheme.id_header = v.header_name();
  if (const auto v = section["id_field"]) scheme.id_field = v.nonempty_text();
  for (const auto& item : section["event_headers"].list()) {
    if (item.text().find('*') != std::string::npos) item.fail("has to be a header's whole name, with no *");
    scheme.event_headers.push_back(lowered(item.header_name()));
  }
  // What is stored of an event depends on their order.
  std::ranges::sort(scheme.event_headers);
}

WebhookScheme read_scheme(const Value& section) {
  if (!section["provider"]) section.fail("needs a provider: standard, stripe, github, shopify, slack or hmac");
  const auto provider = section["provider"].choice({"standard", "stripe", "github", "shopify", "slack", "hmac"});
  auto scheme = WebhookScheme::of(static_cast<WebhookScheme::Provider>(provider));
  read_generic_scheme(section, scheme);
  if (section["dedupe"] && section["dedupe"].choice({"id", "body"}) == 1) {
    // GitHub's bodies differ by their event, so its unsigned header could only let a captured body in again.
    if (scheme.provider == WebhookScheme::Provider::github) scheme.event_headers.clear();
    scheme.id_header.clear();
    scheme.id_field.clear();
  } else if (scheme.id_header.empty() == scheme.id_field.empty()) {
    section.fail(R"(needs one of id_header, id_field and dedupe = "body")");
  }
  for (const auto& secret : section["secrets"].list()) secret.checked(scheme.add_secret(secret.text()));
  if (scheme.keys.empty()) section.fail("needs secrets");
  return scheme;
}

/// The path alone, and without its parameters' names, so that few edits to a route change it.
std::string default_webhook_name(const rules::RoutePattern& pattern) {
  std::string name;
  for (const auto& [kind, text] : pattern.segments) {
    append(name, "/", kind == rules::RoutePattern::Kind::literal ? printable(text) : "*");
  }
  return name.empty() ? "/" : name.substr(0, 400);
}

}  // namespace

void read_destinations(const Value& section, Settings& settings) {
  for (const auto& [name, entry] : section.members()) {
    check_plain_name(name, entry);
    if (!entry.is_table()) entry.fail("a destination is a section with a name, such as [destination.billing]");
    entry.allow_only({"url", "secrets", "headers", "retry", "timeout", "lease", "concurrency", "limits", "ca"});
    if (!entry["url"]) entry.fail("needs a url");
    entry["url"].url();
    auto& [destination, limits, scheme] = settings.destinations.emplace_back();
    destination.name = name;
    destination.url = entry["url"].text();
    for (const auto& secret : entry["secrets"].list()) {
      secret.checked(WebhookScheme().add_secret(destination.secrets.emplace_back(secret.text())));
    }
    for (const auto& [header, value] : entry["headers"].members()) {
      destination.headers.emplace_back(header, trim(value.text()));
    }
    if (const auto v = entry["ca"]) destination.ca_file = v.path();
    read_delivery(entry, destination);
    add_limits(entry["limits"], settings, limits);
  }
}

WebhookSettings read_webhook(const Value& section, const RouteSettings& route, Settings& settings) {
  section.allow_only({"provider", "secrets", "name", "dedupe", "max_size", "retry", "timeout", "lease", "concurrency",
                      "header", "prefix", "encoding", "algorithm", "id_header", "id_field", "event_headers"});
  auto name = default_webhook_name(route.pattern);
  if (const auto v = section["name"]) {
    name = v.nonempty_text();
    if (name.size() > 400 || printable(name) != name) v.fail("must be up to 400 printable ASCII characters");
  }
  const auto& url = *route.upstream.url;
  Destination destination{.name = concat(ledger::webhook_prefix, name),
                          .url = concat(url.tls ? "https://" : "http://", url.authority),
                          .headers = route.set_headers,
                          .timeout = route.upstream.timeout,
                          .ca_file = route.upstream.ca_file};
  read_delivery(section, destination);
  const auto same_name = [&](const DestinationSettings& other) { return other.destination.name == destination.name; };
  if (std::ranges::any_of(settings.destinations, same_name)) {
    section.fail("an earlier webhook has the name " + json_quoted(name) + "; give this one a name");
  }

  WebhookSettings webhook{settings.destinations.size()};
  if (const auto v = section["max_size"]) webhook.max_size = v.size(0, 32 << 20);
  settings.destinations.push_back({std::move(destination), {}, read_scheme(section)});
  return webhook;
}

}  // namespace semel::config
