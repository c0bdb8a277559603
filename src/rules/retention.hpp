#pragma once

// How long a ledger keeps each kind of record that has no setting for it.

#include "semel/clock.hpp"

namespace semel::rules {

/// A key whose outcome nobody knows, unless its own retention is longer.
inline constexpr Duration unknown_retention = std::chrono::days{30};
/// An event's id. A recipient is expected to know one for as long.
inline constexpr Duration event_id_retention = std::chrono::days{30};
/// A message or a webhook that has been delivered or discarded.
inline constexpr Duration delivered_retention = std::chrono::days{7};
/// A hold of stock that has ended.
inline constexpr Duration hold_retention = std::chrono::days{30};

}  // namespace semel::rules
