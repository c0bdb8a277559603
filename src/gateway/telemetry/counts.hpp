#pragma once

// The gateway's metrics.

#include "base/metrics.hpp"
#include "semel/limit.hpp"

namespace semel::gateway {

struct LimitCounts {
  explicit LimitCounts(const std::string& limit);

  void count(const Decision& decision, bool is_shadow) const;

  metrics::Series& allowed;
  metrics::Series& refused;
  metrics::Series& shadow_refused;
  metrics::Series& without_store;
};

struct BudgetCounts {
  explicit BudgetCounts(const std::string& budget);

  metrics::Series& admitted;
  metrics::Series& refused;
  metrics::Series& provider_refused;
  metrics::Series& input_tokens;
  metrics::Series& output_tokens;
  metrics::Series& waiting;
  metrics::Series& waits;
};

metrics::Series& request_durations(const std::string& route);
metrics::Series& request_count(const std::string& route, std::string_view outcome);

}  // namespace semel::gateway
