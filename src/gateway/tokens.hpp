#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "config/settings.hpp"
#include "gateway/jose.hpp"
#include "http/upstreams.hpp"

namespace semel::gateway {

struct TokenCheck {
  enum class Outcome : std::uint8_t {
    valid,
    invalid,
    /// The key set does not have the token's key. A refresh may bring it.
    unknown_key,
    /// The same, and the key set could not be read last time.
    keys_unavailable,
  };

  Outcome outcome = Outcome::invalid;
  /// Why it is not valid.
  std::string_view reason;
  std::string principal;
  std::string tenant;
  Time expires_at = Time::max();
};

/// Verifies JSON Web Tokens, and remembers the good ones so that a signature is checked once. Thread-safe.
class TokenVerifier : public std::enable_shared_from_this<TokenVerifier> {
 public:
  static Result<std::shared_ptr<TokenVerifier>> make(const config::JwtSettings& settings);
  explicit TokenVerifier(config::JwtSettings settings) : settings_(std::move(settings)) {}

  /// Waits on `signal` only when the token's key has to be fetched first.
  http::Task<TokenCheck> check(std::string_view token, http::Upstreams& upstreams, http::Signal& signal);

 private:
  using Keys = std::vector<SigningKey>;

  TokenCheck check_now(std::string_view token);
  /// Whether a refresh is under way, after starting one if the keys are older than `max_age`.
  bool refresh(Duration max_age, http::Upstreams& upstreams, http::Loop& loop);
  http::Detached read_keys(http::Upstreams& upstreams, http::Loop& loop);
  Result<> adopt(const Result<std::string>& jwks);

  const config::JwtSettings settings_;
  http::Origin origin_;

  std::mutex mutex_;
  std::shared_ptr<const Keys> keys_ = std::make_shared<Keys>();
  /// What they were read from.
  std::string jwks_;
  /// By the token's SHA-256.
  std::unordered_map<std::string, TokenCheck> remembered_;
  std::optional<http::Instant> read_at_;
  bool reading_ = false;
  bool last_read_failed_ = false;
};

/// Three base64url parts, of which the first starts a JSON object.
bool looks_like_jwt(std::string_view token);

}  // namespace semel::gateway
