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
  std::shared_ptr<const void> material;

  static SigningKey from_secret(std::string_view secret);
};

/// The RSA and elliptic-curve signing keys of a JSON Web Key Set. Fails if there is none.
Result<std::vector<SigningKey>> parse_jwks(std::string_view text);

struct TokenHeader {
  std::string algorithm;
  std::string key_id;
};

/// Not verified. None if the token is malformed, or is not signed with an HS, RS, PS or ES algorithm.
std::optional<TokenHeader> read_header(std::string_view token);

/// None unless the token was signed with this key.
std::optional<std::string> verified_payload(std::string_view token, const SigningKey& key);

}  // namespace semel::gateway
