#include "rules/signatures.hpp"

#include "base/text.hpp"

namespace semel::rules {
namespace {

using Provider = WebhookScheme::Provider;

constexpr std::int64_t tolerance_seconds = 300;
constexpr std::string_view slack_time_header = "X-Slack-Request-Timestamp";

std::int64_t epoch_seconds(Time time) {
  return std::chrono::floor<std::chrono::seconds>(time).time_since_epoch().count();
}

/// Svix sends the Standard Webhooks headers under its own name.
std::string_view standard_header(const HeaderLookup& headers, std::string_view part) {
  const auto value = headers(concat("webhook-", part));
  return value.empty() ? headers(concat("svix-", part)) : value;
}

/// Shopify's Events leave out the "X-".
std::string_view newer_shopify_name(std::string_view name) { return name.substr(istarts_with(name, "X-") ? 2 : 0); }

/// What a request says of itself.
struct Claimed {
  std::string_view id;
  std::optional<std::string_view> time;
  std::vector<std::string_view> signatures;
};

Claimed read_claim(const WebhookScheme& scheme, const HeaderLookup& headers) {
  Claimed claimed;
  auto value = provider_header(scheme, headers, scheme.header);
  if (scheme.provider == Provider::standard) {
    claimed = {standard_header(headers, "id"), standard_header(headers, "timestamp")};
  }
  if (scheme.provider == Provider::slack) claimed.time = headers(slack_time_header);
  if (scheme.provider == Provider::stripe) claimed.time = "";
  const char separator = scheme.provider == Provider::standard ? ' ' : ',';
  while (!value.empty()) {
    const auto item = trim(cut(value, separator));
    if (scheme.provider == Provider::stripe && item.starts_with("t=")) claimed.time = item.substr(2);
    if (item.starts_with(scheme.prefix)) claimed.signatures.push_back(item.substr(scheme.prefix.size()));
  }
  return claimed;
}

std::string signature_of(const WebhookScheme& scheme, std::string_view key, std::string_view id, std::string_view time,
                         std::string_view body) {
  std::string before;
  if (scheme.provider == Provider::standard) before = concat(id, ".", time, ".");
  if (scheme.provider == Provider::stripe) before = concat(time, ".");
  if (scheme.provider == Provider::slack) before = concat("v0:", time, ":");
  const auto code = hmac(scheme.hash, key, {before, body});
  return scheme.base64 ? to_base64(code) : to_hex(code);
}

const std::string* signing_key(const WebhookScheme& scheme, const Claimed& claimed, std::string_view body) {
  for (const auto& key : scheme.keys) {
    const auto expected = signature_of(scheme, key, claimed.id, claimed.time.value_or(""), body);
    for (const auto given : claimed.signatures) {
      if (secrets_equal(expected, scheme.base64 ? std::string(given) : lowered(given))) return &key;
    }
  }
  return nullptr;
}

}  // namespace

WebhookScheme WebhookScheme::of(Provider provider) {
  switch (provider) {
    case Provider::standard:
      return {.header = "webhook-signature", .prefix = "v1,", .base64 = true, .id_header = "webhook-id"};
    case Provider::stripe:
      return {.provider = provider, .header = "Stripe-Signature", .prefix = "v1=", .id_field = "id"};
    case Provider::github:
      return {.provider = provider,
              .header = "X-Hub-Signature-256",
              .prefix = "sha256=",
              .id_header = "X-GitHub-Delivery",
              .event_headers = {"X-GitHub-Event"}};
    case Provider::shopify:
      return {.provider = provider,
              .header = "X-Shopify-Hmac-SHA256",
              .base64 = true,
              .id_header = "X-Shopify-Webhook-Id",
              .event_headers = {"X-Shopify-Topic", "X-Shopify-Action", "X-Shopify-Shop-Domain"}};
    case Provider::slack:
      return {.provider = provider, .header = "X-Slack-Signature", .prefix = "v0=", .id_field = "event_id"};
    case Provider::hmac: break;
  }
  return {.provider = provider};
}

Result<> WebhookScheme::add_secret(std::string_view secret) {
  // A secret that was pasted, or read from a file, often ends in a line break.
  secret = trim(secret.substr(0, secret.find_last_not_of("\r\n") + 1));
  const auto key = provider == Provider::standard ? from_base64(secret.substr(secret.starts_with("whsec_") ? 6 : 0))
                                                  : std::string(secret);
  if (secret.empty()) return Error{"a secret must not be empty"};
  if (!key || key->empty()) {
    return Error{R"(a Standard Webhooks secret is "whsec_" and base64; `openssl rand -base64 32` makes one)"};
  }
  keys.push_back(*key);
  return {};
}

bool WebhookScheme::writes(std::string_view name) const {
  if (provider == Provider::slack && iequals(name, slack_time_header)) return true;
  if (provider == Provider::shopify && iequals(name, newer_shopify_name(header))) return true;
  if (provider != Provider::standard) return iequals(name, header);
  const auto family = cut(name, '-');
  return (iequals(family, "webhook") || iequals(family, "svix")) &&
         (iequals(name, "signature") || iequals(name, "timestamp"));
}

std::string_view provider_header(const WebhookScheme& scheme, const HeaderLookup& headers, std::string_view name) {
  constexpr std::string_view standard_start = "webhook-";
  if (scheme.provider == Provider::standard && name.starts_with(standard_start)) {
    return standard_header(headers, name.substr(standard_start.size()));
  }
  const auto value = headers(name);
  return value.empty() && scheme.provider == Provider::shopify ? headers(newer_shopify_name(name)) : value;
}

Result<std::string_view> verify_webhook(const WebhookScheme& scheme, const HeaderLookup& headers, std::string_view body,
                                        Time now) {
  const auto claimed = read_claim(scheme, headers);
  if (claimed.signatures.empty()) {
    return Error{concat("The header ", scheme.header, " is missing, or holds no signature.")};
  }
  if (const auto other = scheme.provider == Provider::standard ? headers("svix-id") : "";
      !other.empty() && other != claimed.id) {
    return Error{"The headers webhook-id and svix-id differ."};
  }
  const auto* key = signing_key(scheme, claimed, body);
  if (key == nullptr) return Error{"The signature does not match any of this route's secrets."};
  if (!claimed.time) return std::string_view(*key);
  const auto time = to_integer(*claimed.time).value_or(0);
  if (time < epoch_seconds(now) - tolerance_seconds || time > epoch_seconds(now) + tolerance_seconds) {
    return Error{concat("The signature's time is more than ", tolerance_seconds, " s from the gateway's clock.")};
  }
  return std::string_view(*key);
}

void sign_webhook(const AddHeader& add_header, const WebhookScheme& scheme, const HeaderLookup& original,
                  std::string_view body, Time now) {
  const auto time = std::to_string(epoch_seconds(now));
  const auto id = scheme.provider == Provider::standard ? standard_header(original, "id") : "";
  std::string value = scheme.provider == Provider::stripe ? "t=" + time : "";
  const auto add = [&](std::string_view separator, const std::string& key) {
    append(value, value.empty() ? "" : separator, scheme.prefix, signature_of(scheme, key, id, time, body));
  };
  if (scheme.provider == Provider::standard || scheme.provider == Provider::stripe) {
    for (const auto& key : scheme.keys) add(scheme.provider == Provider::stripe ? "," : " ", key);
  } else {
    const auto* key = scheme.keys.size() > 1 ? signing_key(scheme, read_claim(scheme, original), body) : nullptr;
    add("", key != nullptr ? *key : scheme.keys.front());
  }

  if (scheme.provider == Provider::slack) add_header(slack_time_header, time);
  if (scheme.provider == Provider::shopify) {
    for (const auto name : {std::string_view(scheme.header), newer_shopify_name(scheme.header)}) {
      if (!original(name).empty()) add_header(name, value);
    }
    return;
  }
  if (scheme.provider != Provider::standard) {
    add_header(scheme.header, value);
    return;
  }
  for (const std::string_view family : {"webhook", "svix"}) {
    if (original(concat(family, "-id")).empty()) continue;
    add_header(concat(family, "-timestamp"), time);
    if (!value.empty()) add_header(concat(family, "-signature"), value);
  }
}

bool is_message_id(std::string_view id) {
  return !id.empty() && id.size() <= 255 &&
         std::ranges::all_of(id, [](char c) { return c > ' ' && c <= '~' && c != '"'; });
}

}  // namespace semel::rules
