#include "gateway/jwks.hpp"

#include <openssl/core_names.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/param_build.h>
#include <openssl/pem.h>

#include <boost/json/parse.hpp>
#include <memory>
#include <optional>

#include "base/text.hpp"

namespace semel::gateway {
namespace {

namespace json = boost::json;

constexpr int min_rsa_bits = 2'048;

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

std::string_view member(const json::object& object, std::string_view name) {
  const auto* value = object.if_contains(name);
  return value != nullptr && value->is_string() ? std::string_view(value->get_string()) : std::string_view();
}

std::string from_base64url(std::string_view text) {
  std::string padded(text.substr(0, text.find('=')));
  const auto size = padded.size() * 3 / 4;
  std::ranges::replace(padded, '-', '+');
  std::ranges::replace(padded, '_', '/');
  padded.resize((padded.size() + 3) / 4 * 4, '=');
  std::string bytes(padded.size(), 0);
  const int written =
      EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()),
                      reinterpret_cast<const unsigned char*>(padded.data()), static_cast<int>(padded.size()));
  bytes.resize(written < 0 ? 0 : size);
  return bytes;
}

Owned<BIGNUM> number(std::string_view base64url) {
  const auto bytes = from_base64url(base64url);
  return {BN_bin2bn(reinterpret_cast<const unsigned char*>(bytes.data()), static_cast<int>(bytes.size()), nullptr),
          BN_free};
}

std::optional<std::string> public_pem(const char* type, OSSL_PARAM_BLD* built) {
  const Owned<OSSL_PARAM> parameters(OSSL_PARAM_BLD_to_param(built), OSSL_PARAM_free);
  const Owned<EVP_PKEY_CTX> context(EVP_PKEY_CTX_new_from_name(nullptr, type, nullptr), EVP_PKEY_CTX_free);
  const Owned<BIO> text(BIO_new(BIO_s_mem()), BIO_free_all);
  EVP_PKEY* made = nullptr;
  const bool valid = EVP_PKEY_fromdata_init(context.get()) == 1 &&
                     EVP_PKEY_fromdata(context.get(), &made, EVP_PKEY_PUBLIC_KEY, parameters.get()) == 1;
  const Owned<EVP_PKEY> key(made, EVP_PKEY_free);
  if (!valid || PEM_write_bio_PUBKEY(text.get(), key.get()) != 1) {
    ERR_clear_error();
    return std::nullopt;
  }
  char* data = nullptr;
  const auto size = BIO_get_mem_data(text.get(), &data);
  return std::string(data, size);
}

std::optional<SigningKey> read_key(const json::object& jwk) {
  const Owned<OSSL_PARAM_BLD> built(OSSL_PARAM_BLD_new(), OSSL_PARAM_BLD_free);
  SigningKey key{.id = std::string(member(jwk, "kid"))};
  std::optional<std::string> pem;
  if (member(jwk, "kty") == "RSA") {
    const auto modulus = number(member(jwk, "n"));
    const auto exponent = number(member(jwk, "e"));
    OSSL_PARAM_BLD_push_BN(built.get(), OSSL_PKEY_PARAM_RSA_N, modulus.get());
    OSSL_PARAM_BLD_push_BN(built.get(), OSSL_PKEY_PARAM_RSA_E, exponent.get());
    if (BN_num_bits(modulus.get()) >= min_rsa_bits) pem = public_pem("RSA", built.get());
    key.algorithms = "RS";
  } else if (const std::string curve(member(jwk, "crv")); curve == "P-256" || curve == "P-384" || curve == "P-521") {
    const auto point = concat("\x04", from_base64url(member(jwk, "x")), from_base64url(member(jwk, "y")));
    OSSL_PARAM_BLD_push_utf8_string(built.get(), OSSL_PKEY_PARAM_GROUP_NAME, curve.c_str(), 0);
    OSSL_PARAM_BLD_push_octet_string(built.get(), OSSL_PKEY_PARAM_PUB_KEY, point.data(), point.size());
    pem = public_pem("EC", built.get());
    key.algorithms = curve == "P-521" ? "ES512" : "ES" + curve.substr(2);
  }
  if (const auto named = member(jwk, "alg"); !named.empty()) {
    if (!named.starts_with(key.algorithms)) return std::nullopt;
    key.algorithms = named;
  }
  if (!pem || member(jwk, "use") == "enc") return std::nullopt;
  key.material = std::move(*pem);
  return key;
}

}  // namespace

Result<std::vector<SigningKey>> parse_jwks(std::string_view text) {
  json::error_code error;
  const auto document = json::parse(text, error);
  const auto* listed = error ? nullptr : document.find_pointer("/keys", error);
  if (listed == nullptr || !listed->is_array()) return Error{R"(it is not UTF-8 JSON of the form {"keys": [...]})"};
  std::vector<SigningKey> keys;
  for (const auto& entry : listed->get_array()) {
    if (auto key = entry.is_object() ? read_key(entry.get_object()) : std::nullopt) keys.push_back(std::move(*key));
  }
  if (keys.empty()) return Error{"it has no signing key for RS256/384/512 (2,048 bits or more) or ES256/384/512"};
  return keys;
}

}  // namespace semel::gateway
