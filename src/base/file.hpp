#pragma once

#include <cstddef>
#include <string>

#include "semel/result.hpp"

namespace semel {

/// A whole file of at most `max_bytes`.
Result<std::string> read_file(const std::string& path, std::size_t max_bytes);

/// The words for the current `errno`.
std::string system_error_text();

}  // namespace semel
