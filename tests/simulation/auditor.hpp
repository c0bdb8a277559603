#pragma once

#include "simulation/history.hpp"

namespace semel::simulation {

struct Violation {
  /// The name of the promise.
  std::string promise;
  std::size_t operation = 0;
};

/// Holds a whole run to docs/guarantees.md. The faults have ended, and there has been time to deliver everything.
std::vector<Violation> audit(const History& history);

}  // namespace semel::simulation
