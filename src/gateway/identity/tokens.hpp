#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/log.hpp"
#include "config/settings.hpp"
#include "gateway/identity/jose.hpp"
#include "http/client.hpp"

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
  /// Why it is not valid. It repeats nothing of the token.
  std::string reason;
  std::string principal;
  std::string tenant;
  /// The tenant came from a path or a list. Version 0.1.1 read neither, and stored this caller's keys with no tenant.
  bool tenant_was_unread = false;
  Time expires_at = Time::max();
};

/// Valid tokens by their SHA-256, in bounded memory. Each caller is in one of several groups, and a group that is full
/// forgets its own oldest, so a caller with endless tokens costs most others nothing.
class RememberedTokens {
 public:
  const TokenCheck* find(const std::string& digest) const;
  void add(const std::string& digest, const TokenCheck& check);

 private:
  static constexpr std::size_t max_group_bytes = std::size_t{1} << 20;

  struct Group {
    /// Oldest first.
    std::deque<std::string> digests;
    std::size_t bytes = 0;
  };

  std::unordered_map<std::string, TokenCheck> checks_;
  std::array<Group, 16> groups_;
};

/// Verifies JSON Web Tokens, and remembers the good ones so that a signature is checked once. Thread-safe.
class TokenVerifier : public std::enable_shared_from_this<TokenVerifier> {
 public:
  static Result<std::shared_ptr<TokenVerifier>> make(const Platform& platform, const config::JwtSettings& settings);
  TokenVerifier(const Platform& platform, config::JwtSettings settings)
      : platform_(platform), settings_(std::move(settings)) {}

  /// Waits on `signal` only when the token's key has to be fetched first.
  io::Task<TokenCheck> check(std::string_view token, http::Client& client, io::Signal& signal);

 private:
  using Keys = std::vector<SigningKey>;

  TokenCheck check_now(std::string_view token);
  void log_refusal(const TokenCheck& check);
  /// Whether a refresh is under way, after starting one if the keys are older than `max_age`.
  bool refresh(Duration max_age, http::Client& client, io::Loop& loop);
  io::Detached read_keys(http::Client& client, io::Loop& loop);
  Result<> adopt(const Result<std::string>& jwks);

  const Platform& platform_;
  const config::JwtSettings settings_;
  http::Origin origin_;

  std::mutex mutex_;
  std::shared_ptr<const Keys> keys_ = std::make_shared<Keys>();
  /// What they were read from.
  std::string jwks_;
  RememberedTokens remembered_;
  /// By reason, so that a common one hides no other.
  std::map<std::string, log::Throttle> throttles_;
  std::optional<Time> read_at_;
  bool reading_ = false;
  bool last_read_failed_ = false;
};

/// Three base64url parts, of which the first starts a JSON object.
bool looks_like_jwt(std::string_view token);

}  // namespace semel::gateway
