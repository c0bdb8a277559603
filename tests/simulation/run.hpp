#pragma once

#include "simulation/history.hpp"
#include "simulation/plants.hpp"

namespace semel::simulation {

/// One run, from an empty ledger until all is delivered. The same arguments give the same history.
History run(std::uint64_t seed, Plant plant);

}  // namespace semel::simulation
