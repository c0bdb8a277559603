#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "semel/result.hpp"

namespace semel::rules {

/// A version byte and a SHA-256. Ledgers store it, so what a version covers never changes.
using Fingerprint = std::array<char, 33>;

/// A header's name and value.
using Credential = std::pair<std::string_view, std::string_view>;

struct RequestContent {
  std::string_view method;
  std::string_view host;
  std::string_view path;
  std::string_view query;
  std::string_view content_type;
  std::string_view body;
  /// Given only where no principal keeps callers apart.
  std::span<const Credential> credentials;
};

/// Equal for two spellings of one request. Fails only on JSON that is nested too deeply.
Result<Fingerprint> fingerprint(const RequestContent& request);

/// The type and subtype of a Content-Type value.
std::string_view media_type(std::string_view content_type);

}  // namespace semel::rules
