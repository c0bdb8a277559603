#pragma once

// What the system lets this process have.

#include <cstdint>

namespace semel {

/// Those it may run on, or fewer if its container has a quota.
std::int64_t usable_cpus();

/// The least of the machine's memory, its control groups' limits and its own resource limits.
std::int64_t usable_memory();

/// Raises the limit on open files as far as it can, and gives it.
std::int64_t allow_all_descriptors();

}  // namespace semel
