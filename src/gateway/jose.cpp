#include "gateway/jose.hpp"

#include <cjose/cjose.h>
#include <openssl/err.h>

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>

#include "base/json.hpp"
#include "base/text.hpp"

namespace semel::gateway {
namespace {

namespace json = boost::json;
using Signed = std::unique_ptr<cjose_jws_t, decltype(&cjose_jws_release)>;

constexpr std::size_t min_rsa_bits = 2'048;

/// An error left in the thread's OpenSSL queue would be taken for that of its next TLS call.
auto quietly(auto result) {
  ERR_clear_error();
  return result;
}

std::optional<SigningKey> read_key(const json::value& jwk) {
  const auto type = member_text(jwk, "kty");
  if ((type != "RSA" && type != "EC") || member_text(jwk, "use") == "enc") return std::nullopt;
  const auto text = json::serialize(jwk);
  auto* imported = quietly(cjose_jwk_import(text.data(), text.size(), nullptr));
  if (imported == nullptr) return std::nullopt;
  SigningKey key{member_text(jwk, "kid"), member_text(jwk, "alg"), {imported, cjose_jwk_release}};
  if (type == "RSA" && cjose_jwk_get_keysize(imported, nullptr) < min_rsa_bits) return std::nullopt;
  return key;
}

Signed import(std::string_view token) {
  return {cjose_jws_import(token.data(), token.size(), nullptr), cjose_jws_release};
}

}  // namespace

SigningKey SigningKey::from_secret(std::string_view secret) {
  const auto* bytes = reinterpret_cast<const std::uint8_t*>(secret.data());
  return {.material = {cjose_jwk_create_oct_spec(bytes, secret.size(), nullptr), cjose_jwk_release}};
}

Result<std::vector<SigningKey>> parse_jwks(std::string_view text) {
  json::error_code error;
  const auto document = json::parse(without_byte_order_mark(text), error);
  const auto* listed = error ? nullptr : document.find_pointer("/keys", error);
  if (listed == nullptr || !listed->is_array()) return Error{R"(it is not UTF-8 JSON of the form {"keys": [...]})"};
  std::vector<SigningKey> keys;
  for (const auto& entry : listed->get_array()) {
    if (auto key = read_key(entry)) keys.push_back(std::move(*key));
  }
  if (keys.empty()) return Error{"it has no RSA signing key of 2,048 bits or more, and no elliptic-curve one"};
  return keys;
}

std::optional<TokenHeader> read_header(std::string_view token) {
  const auto parsed = import(token);
  if (!parsed) return std::nullopt;
  const auto field = [&](const char* name) {
    const char* value = cjose_header_get(cjose_jws_get_protected(parsed.get()), name, nullptr);
    return value != nullptr ? value : "";
  };
  TokenHeader header{field("alg"), field("kid")};
  return header.algorithm == "none" ? std::nullopt : std::optional(std::move(header));
}

// cjose refuses an algorithm that does not fit the key's type, so a public key never serves as an HMAC secret.
std::optional<std::string> verified_payload(std::string_view token, const SigningKey& key) {
  const auto parsed = import(token);
  std::uint8_t* payload = nullptr;
  std::size_t size = 0;
  if (!quietly(cjose_jws_verify(parsed.get(), static_cast<const cjose_jwk_t*>(key.material.get()), nullptr)) ||
      !cjose_jws_get_plaintext(parsed.get(), &payload, &size, nullptr)) {
    return std::nullopt;
  }
  return std::string(payload, payload + size);
}

}  // namespace semel::gateway
