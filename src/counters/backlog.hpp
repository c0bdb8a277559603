#pragma once

// How long a request has to wait for those ahead of it in a counter's line.

#include <cstdint>

#include "semel/limit.hpp"

namespace semel::counters {

/// What a counter has to admit before a request is through: the costs ahead of it, and its own.
struct Backlog {
  std::int64_t cost = 0;
  /// Divides each of those costs.
  std::int64_t common_factor = 1;
};

/// The cost on which a decision tells `yield_to_waiters` all that it needs.
std::int64_t cost_to_judge(const Limit& limit, const Backlog& backlog);

/// Turns a decision on `judged_cost` into the refusal of a request that has waiters ahead, and whose own cost can fit.
/// Its `retry_after` is the earliest that it can pass if they all stay: exact for equal costs, and never too late.
void yield_to_waiters(Decision& decision, std::int64_t judged_cost, const Limit& limit, const Backlog& backlog);

}  // namespace semel::counters
