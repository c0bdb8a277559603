#pragma once

#include "rules/signatures.hpp"

namespace semel::rules {

/// What a verified webhook is.
struct WebhookEvent {
  enum class Kind : std::uint8_t {
    /// To be stored, acknowledged and delivered.
    event,
    /// Slack checks the URL, and wants `challenge` back.
    challenge,
    /// The provider acts on the application's own answer, so it cannot be put off.
    question,
  };

  Kind kind = Kind::event;
  std::string id;
  /// Tells apart the events that share an id. Ledgers store it.
  std::string variant;
  std::string challenge;
};

/// `key` is the one that signed it.
Result<WebhookEvent> read_webhook_event(const WebhookScheme& scheme, const HeaderLookup& headers, std::string_view body,
                                        std::string_view key);

/// Of two variants of one id. An id that was stored with no variant stands for every event.
bool is_same_event(std::string_view stored, std::string_view variant);

/// The part of a variant that every repeat of its event from the same sender has.
std::string_view lasting_part(std::string_view variant);

}  // namespace semel::rules
