#pragma once

#include "gateway/request.hpp"

namespace semel::gateway {

/// Appends what the limit counts this request under.
void append_limit_key(std::string& key, const Request& request, const config::LimitSettings& limit);

}  // namespace semel::gateway
