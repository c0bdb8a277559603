#pragma once

#include <cstddef>
#include <string>

#include "semel/result.hpp"

namespace semel {

/// A whole file of at most `max_bytes`.
Result<std::string> read_file(const std::string& path, std::size_t max_bytes);

/// Whether the file could be written, or else created. It changes nothing.
Result<> check_writable(const std::string& path);

/// The words for the current `errno`.
std::string system_error_text();

}  // namespace semel
