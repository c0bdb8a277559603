#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "rules/key_record.hpp"
#include "rules/retention.hpp"

namespace semel::rules {

inline constexpr std::size_t max_key_length = 255;

/// The key in an Idempotency-Key value, bare or quoted.
std::optional<std::string> parse_idempotency_key(std::string_view value);

/// What a record is unique on. Absent parts are empty.
struct KeyScope {
  std::string tenant;
  std::string principal;
  std::string use_case;
  std::string key;
};

/// Stands for a scope in a ledger's unique index, so it never changes.
using KeyDigest = std::array<char, 16>;
KeyDigest gateway_key_digest(const KeyScope& scope);

/// The same for an event that came to a webhook route. `place` holds the values of the route's parameters.
KeyDigest webhook_event_digest(const std::string& route, const std::string& place, const std::string& event_id);

/// Which replies of the upstream settle a key in which way.
struct ReplyPolicy {
  bool repeatable = false;
  bool remember_refusals = false;
  std::vector<int> release_on;
};

/// What a reply with this status makes of its key.
Resolution resolution_for(int status, const ReplyPolicy& policy);

}  // namespace semel::rules
