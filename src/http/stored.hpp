#pragma once

// Heads as a ledger keeps them. The text is that of HTTP/1.1, whichever version brought them, and it cannot change.

#include "http/head.hpp"

namespace semel::http {

std::string to_stored(const Headers& headers);
Headers headers_from_stored(std::string_view text);

/// The method, the target, the host and the headers.
std::string to_stored(const RequestHead& head);
RequestHead request_from_stored(std::string_view text);

}  // namespace semel::http
