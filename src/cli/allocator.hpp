#pragma once

namespace semel::cli {

/// Lets the gateway tell the allocator when to give memory back. Call it before other threads start.
void connect_allocator();

}  // namespace semel::cli
