#pragma once

#include "config/settings.hpp"
#include "config/value.hpp"

namespace semel::config {

/// [identity]
void read_identity(const Value& section, Settings& settings);

/// [limit.NAME]
void read_limits(const Value& section, Settings& settings);

/// The top level's upstream, limits and [idempotency], then each [[route]]. Needs the other two to have been read.
void read_routes(const Value& root, Settings& settings);

}  // namespace semel::config
