#include "base/digest.hpp"
#include "base/text.hpp"
#include "gateway/phases.hpp"

namespace semel::gateway {
namespace {

Problem unverified(std::string_view reason) {
  return {401, "IDENTITY_INVALID", concat("The credentials could not be verified: ", reason, ".")};
}

std::optional<std::string_view> bearer_token(std::string_view value) {
  if (!iequals(cut(value, ' '), "Bearer")) return std::nullopt;
  return trim(value);
}

/// With a header that comes twice, Semel and the upstream could each believe another of the two.
std::string_view only_value(Request& request, std::string_view name) {
  const auto found = name.empty() ? http::Headers::Found{} : request.head.headers.find(name);
  if (found.count <= 1) return found.value;
  request.identity.failure = unverified(concat("the header ", name, " was sent more than once"));
  return {};
}

void verified_as(Identity& identity, std::string_view principal, std::string_view tenant) {
  identity.principal = principal;
  if (!tenant.empty()) identity.tenant = tenant;
  identity.verified = true;
}

bool from_trusted_headers(Request& request) {
  const auto& sources = request.settings().identity;
  if (!contains(sources.trusted_from, request.stream.peer().address)) return false;
  request.identity.tenant = only_value(request, sources.tenant_header);
  const auto principal = only_value(request, sources.header);
  if (!principal.empty() && !request.identity.failure) verified_as(request.identity, principal, {});
  return request.identity.verified || request.identity.failure;
}

bool from_known_key(Request& request) {
  const auto& sources = request.settings().identity;
  if (sources.keys.empty()) return false;
  for (const std::string_view name : {std::string_view(sources.api_key), {"Authorization"}, {"X-Api-Key"}}) {
    const auto value = only_value(request, name);
    if (request.identity.failure) return true;
    if (value.empty()) continue;
    const auto known = sources.keys.find(bytes_of(sha256({bearer_token(value).value_or(value)})));
    if (known == sources.keys.end()) continue;
    verified_as(request.identity, known->second.caller, known->second.tenant);
    return true;
  }
  return false;
}

/// Every value of the cookie, because servers differ on which of several they take.
std::string cookie_values(const http::RequestHead& head, std::string_view name) {
  std::string values;
  for (const auto& header : head.headers) {
    if (!iequals(header.name, "Cookie")) continue;
    for (auto cookies = header.value; !cookies.empty();) {
      auto value = cut(cookies, ';');
      if (trim(cut(value, '=')) == name && !trim(value).empty()) append_delimited(values, trim(value));
    }
  }
  return values;
}

/// The principal is a digest, so that the credential is never stored.
void from_unverified_credential(Request& request) {
  const auto& sources = request.settings().identity;
  const auto use = [&](std::string_view source, std::string_view credential) {
    if (credential.empty()) return;
    if (!request.identity.principal.empty()) {
      append_delimited(request.identity.other_credentials, credential);
      return;
    }
    request.identity.principal = concat(source, ":", to_hex(bytes_of(sha256({"principal:", credential}))));
  };
  const auto key = only_value(request, sources.api_key);
  use("api_key", bearer_token(key).value_or(key));
  request.identity.may_be_shared = !request.identity.principal.empty();
  if (!sources.cookie.empty()) use("cookie", cookie_values(request.head, sources.cookie));
  if (request.identity.principal.empty() || iequals(sources.api_key, "Authorization")) return;
  for (const auto& [name, value] : request.head.headers) {
    if (iequals(name, "Authorization")) use(name, value);
  }
}

}  // namespace

io::Task<> identify(Request& request) {
  auto& identity = request.identity;
  if (from_trusted_headers(request)) co_return;

  if (const auto& verifier = request.plan->tokens) {
    const auto token = bearer_token(only_value(request, "Authorization"));
    const auto& sources = request.settings().identity;
    const bool may_be_api_key = !sources.keys.empty() || iequals(sources.api_key, "Authorization");
    // A token that fails must not fall through: as an API key it would be a new caller, whose retry would run again.
    if (token && (looks_like_jwt(*token) || !may_be_api_key)) {
      const auto checked = co_await verifier->check(*token, request.services.client, request.stream.signal());
      if (checked.outcome == TokenCheck::Outcome::valid) {
        if (checked.tenant_was_unread && identity.tenant != checked.tenant) identity.former_tenant = identity.tenant;
        verified_as(identity, checked.principal, checked.tenant);
      } else if (from_known_key(request)) {
        co_return;
      } else if (checked.outcome == TokenCheck::Outcome::keys_unavailable) {
        identity.failure = Problem{503, "IDENTITY_UNAVAILABLE",
                                   "The keys that verify tokens cannot be read. Try again.", Problem::Retry::later};
      } else {
        identity.failure = unverified(concat("the token was refused because ", checked.reason));
      }
    }
  }
  if (!identity.verified && !identity.failure && !from_known_key(request)) from_unverified_credential(request);
}

Refusal require_identity(const Request& request) {
  // Browsers send no credentials in a preflight. It is forwarded without the route's set_headers.
  if (!request.route_settings().require_identity || request.identity.verified || request.is_preflight) {
    return std::nullopt;
  }
  return request.identity.failure.value_or(
      Problem{401, "IDENTITY_REQUIRED", "This route needs credentials that the gateway can verify."});
}

}  // namespace semel::gateway
