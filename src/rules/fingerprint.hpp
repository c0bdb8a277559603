#pragma once

#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "semel/result.hpp"

namespace semel::rules {

/// Stands for a request in a ledger, so what a version covers never changes. Its first byte is the version. Version 2
/// goes on with a digest of the target, one of the content, and a name and a digest for each header.
using Fingerprint = std::string;

/// A name and a value.
using Header = std::pair<std::string_view, std::string_view>;

struct RequestContent {
  std::string_view method;
  std::string_view host;
  std::string_view path;
  std::string_view query;
  std::string_view content_type;
  std::string_view body;
  /// Those that count. For version 2, their names are in lower case.
  std::span<const Header> headers;
};

/// Equal for two spellings of one request. Fails only on JSON that is nested too deeply.
Result<Fingerprint> fingerprint(const RequestContent& request);

/// As 0.1 made it, for comparing a retry with a record of that time.
Result<Fingerprint> fingerprint_version_1(const RequestContent& request);
bool is_version_1(const Fingerprint& print);

/// Stands for the headers whose names a fingerprint has no room for.
inline constexpr std::string_view unnamed_headers = "other headers";

struct Differences {
  /// The method, the host, the path or the query.
  bool target = false;
  bool content = false;
  /// Their names. They cannot be compared if the content differs.
  std::vector<std::string> headers;
};

/// Of two fingerprints of version 2.
Differences differences(const Fingerprint& first, const Fingerprint& second);

/// The type and subtype of a Content-Type value.
std::string_view media_type(std::string_view content_type);

}  // namespace semel::rules
