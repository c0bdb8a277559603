#include "gateway/identity/jose.hpp"

#include <cjose/cjose.h>
#include <openssl/err.h>
#include <openssl/evp.h>

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>

#include "base/digest.hpp"
#include "base/json.hpp"
#include "base/text.hpp"

namespace semel::gateway {
namespace {

namespace json = boost::json;
using Signed = std::unique_ptr<cjose_jws_t, decltype(&cjose_jws_release)>;

constexpr std::size_t min_rsa_bits = 2'048;
constexpr std::string_view eddsa = "EdDSA";
constexpr std::array<std::string_view, 13> algorithms{"HS256", "HS384", "HS512", "RS256", "RS384", "RS512", "PS256",
                                                      "PS384", "PS512", "ES256", "ES384", "ES512", eddsa};

/// An error left in the thread's OpenSSL queue would be taken for that of its next TLS call.
auto quietly(auto result) {
  ERR_clear_error();
  return result;
}

const std::uint8_t* unsigned_data(std::string_view text) { return reinterpret_cast<const std::uint8_t*>(text.data()); }

std::optional<std::string> from_base64url(std::string_view text) {
  std::string standard(text);
  std::ranges::replace(standard, '-', '+');
  std::ranges::replace(standard, '_', '/');
  return from_base64(standard);
}

/// Of a key or a header. RFC 9864 gave EdDSA on Ed25519 a second name.
std::string algorithm_of(const json::value& object) {
  const auto name = member_text(object, "alg");
  return name == "Ed25519" ? std::string(eddsa) : name;
}

std::optional<SigningKey> read_ed25519_key(const json::value& jwk) {
  const auto point = from_base64url(member_text(jwk, "x")).value_or("");
  auto* key = quietly(EVP_PKEY_new_raw_public_key(EVP_PKEY_ED25519, nullptr, unsigned_data(point), point.size()));
  if (key == nullptr) return std::nullopt;
  return SigningKey{member_text(jwk, "kid"), algorithm_of(jwk), {key, EVP_PKEY_free}, true};
}

std::optional<SigningKey> read_key(const json::value& jwk) {
  if (member_text(jwk, "use") == "enc") return std::nullopt;
  const auto type = member_text(jwk, "kty");
  if (type == "OKP" && member_text(jwk, "crv") == "Ed25519") return read_ed25519_key(jwk);
  if (type != "RSA" && type != "EC") return std::nullopt;
  const auto text = json::serialize(jwk);
  auto* imported = quietly(cjose_jwk_import(text.data(), text.size(), nullptr));
  if (imported == nullptr) return std::nullopt;
  SigningKey key{member_text(jwk, "kid"), algorithm_of(jwk), {imported, cjose_jwk_release}};
  if (type == "RSA" && cjose_jwk_get_keysize(imported, nullptr) < min_rsa_bits) return std::nullopt;
  return key;
}

Signed import(std::string_view token) {
  return {cjose_jws_import(token.data(), token.size(), nullptr), cjose_jws_release};
}

// cjose refuses an algorithm that does not fit the key's type, so a public key never serves as an HMAC secret.
std::optional<std::string> verify_with_cjose(std::string_view token, const SigningKey& key) {
  const auto parsed = import(token);
  std::uint8_t* payload = nullptr;
  std::size_t size = 0;
  if (!parsed ||
      !quietly(cjose_jws_verify(parsed.get(), static_cast<const cjose_jwk_t*>(key.material.get()), nullptr)) ||
      !cjose_jws_get_plaintext(parsed.get(), &payload, &size, nullptr)) {
    return std::nullopt;
  }
  return std::string(payload, payload + size);
}

std::optional<std::string> verify_ed25519(std::string_view token, const SigningKey& key) {
  const auto content = token.substr(0, token.rfind('.'));
  const auto signature = from_base64url(token.substr(token.rfind('.') + 1)).value_or("");
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  // OpenSSL only counts a reference to the key.
  auto* public_key = static_cast<EVP_PKEY*>(const_cast<void*>(key.material.get()));
  const bool verified = context && EVP_DigestVerifyInit(context.get(), nullptr, nullptr, nullptr, public_key) == 1 &&
                        EVP_DigestVerify(context.get(), unsigned_data(signature), signature.size(),
                                         unsigned_data(content), content.size()) == 1;
  return quietly(verified) ? from_base64url(content.substr(content.find('.') + 1)) : std::nullopt;
}

}  // namespace

void prepare_jose() { import("e30.e30."); }

SigningKey SigningKey::from_secret(std::string_view secret) {
  return {.material = {cjose_jwk_create_oct_spec(unsigned_data(secret), secret.size(), nullptr), cjose_jwk_release}};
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
  if (keys.empty()) {
    return Error{"it has no RSA signing key of 2,048 bits or more, and no elliptic-curve or Ed25519 one"};
  }
  return keys;
}

Result<TokenHeader> read_header(std::string_view token) {
  json::error_code error;
  const auto fields = json::parse(from_base64url(cut(token, '.')).value_or(""), error);
  if (!fields.is_object()) return Error{"its header is not a JSON object"};
  TokenHeader header{algorithm_of(fields), member_text(fields, "kid")};
  if (std::ranges::count(algorithms, header.algorithm) == 0) {
    return Error{"it is not signed with an HS, RS, PS, ES or EdDSA algorithm"};
  }
  // `crit` lists extensions that a verifier must understand (RFC 7515, 4.1.11), and this one knows none.
  if (fields.get_object().contains("crit")) return Error{"its header has a critical extension that is not known"};
  return header;
}

std::optional<std::string> verified_payload(std::string_view token, const TokenHeader& header, const SigningKey& key) {
  if (!key.algorithm.empty() && key.algorithm != header.algorithm) return std::nullopt;
  if (key.is_ed25519 != (header.algorithm == eddsa)) return std::nullopt;
  return key.is_ed25519 ? verify_ed25519(token, key) : verify_with_cjose(token, key);
}

}  // namespace semel::gateway
