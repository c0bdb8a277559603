#pragma once

#include <boost/container/small_vector.hpp>

#include "gateway/plan.hpp"

namespace semel::gateway {

/// A limit that a request is charged to.
struct AppliedLimit {
  const PlannedLimit* limit;
  const Quota* quota;
  Decision decision;

  const config::LimitSettings& settings() const { return limit->settings; }
  /// When slots will be freed is not known; a lease's end is only the latest time.
  bool resets_at_known_time() const { return quota->limit.algorithm != Algorithm::concurrent; }
};
using AppliedLimits = boost::container::small_vector<AppliedLimit, 2>;

/// What a request is charged.
struct Charges {
  /// It holds the request's concurrent slots. Its charges are those of `limits`, and then those of a budget.
  Admission admission;
  AppliedLimits limits;
  std::string_view budget_name;
  /// The limits that count tokens, each with its key. The admission charges them one.
  std::vector<std::pair<Limiter*, std::string>> token_quotas;

  Admission::Status status = Admission::Status::waiting;
  /// Whether the limits have their decisions.
  bool is_decided = false;

  bool holds_slots() const { return !std::ranges::all_of(limits, &AppliedLimit::resets_at_known_time); }
};

/// The names of the shadow limits that would have refused, each in quotes, with commas between.
std::string shadow_refusals(const Charges& charges);

}  // namespace semel::gateway
