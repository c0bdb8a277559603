#pragma once

// What is known of a header or a cookie by its name. docs/fingerprint.md has the same lists.

#include <string_view>

namespace semel::rules {

/// Clients, SDKs, CDNs or balancers give it a new value for a retry, and it says nothing of who is calling.
bool changes_between_retries(std::string_view header);
/// A balancer, a CDN or an analytics script owns it.
bool cookie_changes_between_retries(std::string_view cookie);

/// Its name says that it holds a secret, which may be replaced while the caller stays the same.
bool looks_like_credential(std::string_view header);

/// It proves who sent this one request, and is made anew for a retry.
bool is_request_signature(std::string_view header);

/// A token against cross-site requests, which changes from page to page and names nobody.
bool guards_against_forgery(std::string_view header);

}  // namespace semel::rules
