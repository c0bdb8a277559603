#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "semel/result.hpp"

namespace semel::gateway {

struct SigningKey {
  std::string id;
  /// The start of the names of the algorithms that it may be used with, such as "RS" or "ES256".
  std::string algorithms;
  /// A public key as PEM, or a shared secret.
  std::string material;

  bool operator==(const SigningKey&) const = default;
};

/// The RSA and elliptic-curve signing keys of a JSON Web Key Set. Fails if there is none.
Result<std::vector<SigningKey>> parse_jwks(std::string_view text);

}  // namespace semel::gateway
