#pragma once

#include "http/head.hpp"
#include "http/origin.hpp"
#include "rules/signatures.hpp"
#include "semel/relay.hpp"

namespace semel::relay {

/// A destination, checked and made ready. It never changes.
struct Target {
  /// `scheme` is given for a webhook route's.
  static Result<std::shared_ptr<Target>> make(Destination destination, std::optional<rules::WebhookScheme> scheme,
                                              http::Origins& origins);

  Destination settings;
  rules::WebhookScheme scheme;
  http::Origin origin;
  /// What every request has: for an outgoing message the start of its head, and for a webhook only added headers.
  http::RequestHead head;
};

using Targets = std::vector<std::shared_ptr<const Target>>;

}  // namespace semel::relay
