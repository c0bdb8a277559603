#pragma once

// JSON Web Keys and Signatures.

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "semel/result.hpp"

namespace semel::gateway {

struct SigningKey {
  std::string id;
  /// Empty for any that fits the key's type.
  std::string algorithm;
  /// cjose's key or, since cjose lacks Ed25519, OpenSSL's.
  std::shared_ptr<const void> material;
  bool is_ed25519 = false;

  static SigningKey from_secret(std::string_view secret);
};

/// Call it before several threads use the rest. It seeds the JSON library under cjose.
void prepare_jose();

/// The RSA, elliptic-curve and Ed25519 signing keys of a JSON Web Key Set. Fails if there is none.
Result<std::vector<SigningKey>> parse_jwks(std::string_view text);

struct TokenHeader {
  std::string algorithm;
  std::string key_id;
};

/// Not verified. The error says why a token with this header is refused, and repeats nothing of it.
Result<TokenHeader> read_header(std::string_view token);

/// None unless the token, whose header this is, was signed with this key.
std::optional<std::string> verified_payload(std::string_view token, const TokenHeader& header, const SigningKey& key);

}  // namespace semel::gateway
