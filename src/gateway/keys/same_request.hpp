#pragma once

// Whether a request is the one that a key was first used for, from the same caller.

#include "gateway/request.hpp"

namespace semel::gateway {

/// Fills in the claim's fingerprint and writer.
Refusal fingerprint_request(const Request& request, std::string_view body, ledger::Claim& claim);

/// As 0.1 would have made it. Call it only after `fingerprint_request` has succeeded.
rules::Fingerprint former_fingerprint(const Request& request, std::string_view body);

/// For a record whose fingerprint is not the request's own. It may still be of this request, if it was made by an
/// earlier rule, or before a header was ignored. Otherwise this gives the 422, and logs what differs.
Refusal compare_with_record(Request& request, std::string_view body, const rules::Fingerprint& own,
                            const rules::Fingerprint& stored);

}  // namespace semel::gateway
