#include "rules/webhook_event.hpp"

#include "base/text.hpp"
#include "rules/fingerprint.hpp"
#include "rules/json_members.hpp"

namespace semel::rules {
namespace {

using EventKind = WebhookEvent::Kind;

/// A variant is three short digests: of the kind of event, of its sender, and of its body.
constexpr std::size_t mark_bytes = 8;

std::string_view mark_of(std::string_view variant, std::size_t index) {
  return variant.substr(std::min(variant.size(), index * mark_bytes), mark_bytes);
}

std::string variant_of(const WebhookScheme& scheme, const HeaderLookup& headers, const Sha256& body_digest,
                       std::string_view key) {
  std::string kind;
  for (const auto& name : scheme.event_headers) append_delimited(kind, provider_header(scheme, headers, name));
  // GitHub's id names what happened, and each hook that is told of it gets a body of its own.
  const bool shares_ids = scheme.provider == WebhookScheme::Provider::github && !scheme.id_header.empty();
  if (shares_ids) append(kind, headers("X-GitHub-Hook-ID"), bytes_of(body_digest));
  const auto shortened = [](const Sha256& digest) { return std::string(digest.data(), mark_bytes); };
  return shortened(sha256({kind})) + shortened(sha256({"sender:", key})) + shortened(body_digest);
}

}  // namespace

Result<WebhookEvent> read_webhook_event(const WebhookScheme& scheme, const HeaderLookup& headers, std::string_view body,
                                        std::string_view key) {
  const bool from_slack = scheme.provider == WebhookScheme::Provider::slack;
  const bool from_stripe = scheme.provider == WebhookScheme::Provider::stripe;
  const auto type = from_slack || from_stripe ? short_member(body, "type") : "";
  if (from_slack && type == "url_verification") {
    return WebhookEvent{.kind = EventKind::challenge, .challenge = short_member(body, "challenge")};
  }
  // Slack's commands and interactions are forms. A body that is JSON is an event whatever its unsigned type says.
  const bool is_form =
      iequals(media_type(headers("Content-Type")), "application/x-www-form-urlencoded") && type.empty();
  if ((from_slack && is_form) || (from_stripe && type == "issuing_authorization.request")) {
    return WebhookEvent{.kind = EventKind::question};
  }

  WebhookEvent event;
  const auto body_digest = sha256({body});
  if (!scheme.id_header.empty()) {
    event.id = provider_header(scheme, headers, scheme.id_header);
  } else if (scheme.id_field.empty() || (from_slack && type == "app_rate_limited")) {
    event.id = to_hex(bytes_of(body_digest));
  } else {
    event.id = short_member(body, scheme.id_field);
  }
  // Stripe's ids are unique across its accounts, and it changes an event's body between attempts.
  if (!from_stripe) event.variant = variant_of(scheme, headers, body_digest, key);
  if (is_message_id(event.id)) return event;
  const auto place = scheme.id_header.empty() ? concat("the member \"", scheme.id_field, "\" of a JSON body")
                                              : "the header " + scheme.id_header;
  return Error{concat("The event's id has to be in ", place, ", as 1 to 255 visible ASCII characters.")};
}

// A sender may change a body between attempts, or its secret. With both changed, it is another sender.
bool is_same_event(std::string_view stored, std::string_view variant) {
  const auto agree = [&](std::size_t index) { return mark_of(stored, index) == mark_of(variant, index); };
  return stored.empty() || variant.empty() || (agree(0) && (agree(1) || agree(2)));
}

std::string_view lasting_part(std::string_view variant) { return variant.substr(0, 2 * mark_bytes); }

}  // namespace semel::rules
