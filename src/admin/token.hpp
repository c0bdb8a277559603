#pragma once

#include "config/settings.hpp"

namespace semel::admin {

/// The one in the settings, or else the one in the file, which is made if it is missing.
Result<std::string> load_token(const config::AdminSettings& settings);

/// Whether `load_token` would succeed, without making anything.
Result<> check_token(const config::AdminSettings& settings);

}  // namespace semel::admin
