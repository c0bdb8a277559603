#pragma once

#include "base/platform.hpp"

namespace semel::io {

/// The real clocks, threads and network, and OpenSSL's randomness.
const Platform& system_platform();

}  // namespace semel::io
