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

/// Says whether freed memory should go back to the system at once, which is slow. Null if the allocator cannot be told.
inline void (*set_eager_release)(bool eager) = nullptr;

}  // namespace semel
