#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/digest.hpp"
#include "semel/clock.hpp"
#include "semel/result.hpp"

namespace semel::rules {

/// How a webhook is signed, and where its event's id is.
struct WebhookScheme {
  enum class Provider : std::uint8_t { standard, stripe, github, shopify, slack, hmac };

  /// With that provider's headers filled in, and no keys.
  static WebhookScheme of(Provider provider);
  /// Fails on a secret that this scheme cannot use.
  Result<> add_secret(std::string_view secret);

  /// Whether `sign` writes this header, so that an earlier one has to go.
  bool writes(std::string_view name) const;

  Provider provider = Provider::standard;
  std::vector<std::string> keys;
  std::string header;
  /// Stands before the signature.
  std::string prefix;
  bool base64 = false;
  Hash hash = Hash::sha256;
  /// The id is in a header, in a member of the JSON body or, with neither, it is the body's digest.
  std::string id_header;
  std::string id_field;
  /// Two webhooks that differ in one of these are two events, even under one id.
  std::vector<std::string> event_headers;
};

/// Gives a header's value, or nothing.
using HeaderLookup = std::function<std::string_view(std::string_view name)>;

/// The value of one of the provider's headers, in whichever of its spellings it came.
std::string_view provider_header(const WebhookScheme& scheme, const HeaderLookup& headers, std::string_view name);

/// Gives the scheme's key that signed the webhook. Its error says why the signature is refused.
Result<std::string_view> verify_webhook(const WebhookScheme& scheme, const HeaderLookup& headers, std::string_view body,
                                        Time now);

using AddHeader = std::function<void(std::string_view name, std::string_view value)>;

/// Gives the signature's headers to `add_header`. `original` are the headers that came with the event or, for an
/// outgoing message, just its webhook-id. A scheme with room for one signature uses the key that they were signed with.
void sign_webhook(const AddHeader& add_header, const WebhookScheme& scheme, const HeaderLookup& original,
                  std::string_view body, Time now);

/// Whether it can stand in a header, and as a bare Idempotency-Key.
bool is_message_id(std::string_view id);

}  // namespace semel::rules
