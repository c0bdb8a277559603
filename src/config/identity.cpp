#include "base/text.hpp"
#include "config/sections.hpp"

namespace semel::config {
namespace {

std::vector<std::string> read_texts(const Value& setting) {
  std::vector<std::string> texts;
  for (const auto& item : setting.list()) texts.push_back(item.nonempty_text());
  // For the issuer, an empty list would mean any.
  if (setting && texts.empty()) setting.fail("must not be an empty list");
  return texts;
}

std::vector<std::string> read_issuers(const Value& setting) {
  // Google's tokens have either spelling.
  constexpr std::array google{"https://accounts.google.com", "accounts.google.com"};
  auto issuers = read_texts(setting);
  if (std::ranges::find_first_of(issuers, google) != issuers.end()) {
    issuers.insert(issuers.end(), google.begin(), google.end());
  }
  return issuers;
}

JwtSettings read_jwt(const Value& section, Settings& settings) {
  section.allow_only(
      {"jwks", "jwks_ca", "secret", "issuer", "audience", "principal_claim", "tenant_claim", "tenant_optional"});
  JwtSettings jwt;
  const auto jwks = section["jwks"];
  const auto secret = section["secret"];
  if (static_cast<bool>(jwks) == static_cast<bool>(secret)) section.fail("needs either jwks or secret");
  if (secret) {
    jwt.secret = secret.nonempty_text();
    if (jwt.secret.size() < 32) settings.warnings.push_back(secret.located("under 32 bytes, a secret can be guessed"));
  } else if (jwks.text().find("://") == std::string::npos) {
    jwt.jwks_file = jwks.path();
  } else {
    jwt.jwks_url = jwks.url();
    if (!jwt.jwks_url->target.starts_with('/')) jwt.jwks_url->target.insert(0, 1, '/');
  }
  if (const auto v = section["jwks_ca"]) jwt.jwks_ca_file = v.path();
  jwt.issuers = read_issuers(section["issuer"]);
  jwt.audiences = read_texts(section["audience"]);
  if (const auto v = section["principal_claim"]) jwt.principal_claim = v.nonempty_text();
  if (const auto v = section["tenant_claim"]) jwt.tenant_claim = v.nonempty_text();
  if (const auto v = section["tenant_optional"]) jwt.tenant_optional = v.flag();
  if (jwt.tenant_optional && jwt.tenant_claim.empty()) section["tenant_optional"].fail("needs a tenant_claim");
  return jwt;
}

void read_keys(const Value& section, IdentitySettings& identity) {
  constexpr std::string_view prefix = "sha256:";
  for (const auto& [name, entry] : section.members()) {
    const auto digest = istarts_with(name, prefix) ? from_hex(name.substr(prefix.size())) : std::nullopt;
    // The message leaves the name out: it may be the key itself.
    if (!digest || digest->size() != 32) section.fail(R"(each name must be "sha256:" and the key's 64 hex digits)");
    entry.allow_only({"caller", "tenant"});
    if (!entry["caller"]) entry.fail("needs a caller");
    identity.keys[*digest] = {entry["caller"].nonempty_text(), entry["tenant"] ? entry["tenant"].text() : ""};
  }
}

}  // namespace

void read_identity(const Value& section, Settings& settings) {
  section.allow_only({"header", "tenant_header", "trusted_from", "jwt", "keys", "api_key", "cookie"});
  auto& identity = settings.identity;
  if (const auto v = section["header"]) identity.header = v.header_name();
  if (const auto v = section["tenant_header"]) identity.tenant_header = v.header_name();
  identity.trusted_from = section["trusted_from"].networks();
  if ((section["header"] || section["tenant_header"]) && identity.trusted_from.empty()) {
    section.fail("header and tenant_header need trusted_from, the peers that set them; otherwise any client could");
  }
  if (const auto v = section["jwt"]) identity.jwt = read_jwt(v, settings);
  read_keys(section["keys"], identity);
  if (const auto v = section["api_key"]) identity.api_key = v.header_name();
  if (const auto v = section["cookie"]) identity.cookie = v.nonempty_text();
}

}  // namespace semel::config
