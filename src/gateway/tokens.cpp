#include "gateway/tokens.hpp"

#include <jwt.h>
#include <openssl/err.h>

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <cstdlib>

#include "base/digest.hpp"
#include "base/file.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "http/call.hpp"

namespace semel::gateway {
namespace {

using namespace std::chrono_literals;
namespace json = boost::json;
using Outcome = TokenCheck::Outcome;

constexpr std::size_t max_jwks_bytes = std::size_t{1} << 20;
constexpr std::size_t max_remembered_tokens = 50'000;
constexpr Duration key_lifetime = 5min;
/// Tokens that name made-up keys cannot make the gateway call the key server more often than this.
constexpr Duration min_refresh_interval = 2s;
constexpr Duration fetch_timeout = 5s;
constexpr double not_before_leeway_seconds = 60;

using Token = std::unique_ptr<jwt_t, decltype(&jwt_free)>;

/// With no key, libjwt parses without verifying.
Token decode(const std::string& text, std::string_view key) {
  jwt_t* token = nullptr;
  const int error = jwt_decode(&token, text.c_str(), reinterpret_cast<const unsigned char*>(key.data()),
                               static_cast<int>(key.size()));
  // An error left in the thread's queue would be taken for that of its next TLS call.
  ERR_clear_error();
  return {error == 0 ? token : nullptr, jwt_free};
}

TokenCheck invalid(std::string_view reason) { return {.reason = reason}; }

std::string claim_text(const json::object& claims, std::string_view name) {
  const auto* value = claims.if_contains(name);
  if (value != nullptr && value->is_string()) return std::string(value->get_string());
  return value != nullptr && (value->is_int64() || value->is_uint64()) ? json::serialize(*value) : "";
}

/// A token that names an audience is meant for nobody else, so with none configured it is refused.
bool is_for(const json::value* named, std::string_view audience) {
  if (named == nullptr) return audience.empty();
  const json::value wanted = json::string_view(audience);
  return named->is_array() ? std::ranges::count(named->get_array(), wanted) > 0 : *named == wanted;
}

TokenCheck judge_claims(jwt_t* token, const config::JwtSettings& settings) {
  const std::unique_ptr<char, decltype(&std::free)> text(jwt_get_grants_json(token, nullptr), std::free);
  json::error_code error;
  const auto document = json::parse(text ? text.get() : "", error);
  if (!document.is_object()) return invalid("its claims are not a JSON object");
  const auto& claims = document.get_object();

  TokenCheck check{.outcome = Outcome::valid};
  const double now = std::chrono::duration<double>(wall_clock().now().time_since_epoch()).count();
  if (const auto* expiry = claims.if_contains("exp")) {
    if (!expiry->is_number() || expiry->to_number<double>() <= now) return invalid("it has expired");
    check.expires_at = Time{Duration{static_cast<std::int64_t>(std::min(expiry->to_number<double>(), 1e12) * 1e6)}};
  }
  if (const auto* start = claims.if_contains("nbf")) {
    if (!start->is_number() || start->to_number<double>() > now + not_before_leeway_seconds)
      return invalid("it is not valid yet");
  }
  if (!settings.issuer.empty() && claim_text(claims, "iss") != settings.issuer)
    return invalid("it is from another issuer");
  if (!is_for(claims.if_contains("aud"), settings.audience))
    return invalid("its audience is not the one in [identity]");
  check.principal = claim_text(claims, settings.principal_claim);
  if (check.principal.empty()) return invalid("it does not have the claim that names the caller");
  if (!settings.tenant_claim.empty()) check.tenant = claim_text(claims, settings.tenant_claim);
  return check;
}

TokenCheck verify(const std::string& text, const std::vector<SigningKey>& keys, const config::JwtSettings& settings) {
  const auto unverified = looks_like_jwt(text) ? decode(text, {}) : Token(nullptr, jwt_free);
  if (!unverified || jwt_get_alg(unverified.get()) == JWT_ALG_NONE) {
    return invalid("it is not a JSON Web Token signed with an HS, RS or ES algorithm");
  }
  const std::string_view algorithm = jwt_alg_str(jwt_get_alg(unverified.get()));
  const char* id = jwt_get_header(unverified.get(), "kid");
  bool has_key = !settings.secret.empty();
  for (const auto& key : keys) {
    if (id != nullptr && !key.id.empty() && key.id != id) continue;
    has_key = true;
    // The key decides the algorithm. Otherwise a public key could be used as an HMAC secret.
    if (!algorithm.starts_with(key.algorithms)) continue;
    if (const auto token = decode(text, key.material)) return judge_claims(token.get(), settings);
  }
  if (has_key) return invalid("its signature is wrong");
  return {.outcome = Outcome::unknown_key, .reason = "its key is not in the key set"};
}

}  // namespace

bool looks_like_jwt(std::string_view token) {
  const auto allowed = [](char c) { return is_alphanumeric(c) || c == '-' || c == '_' || c == '.'; };
  return token.starts_with('e') && std::ranges::count(token, '.') == 2 && std::ranges::all_of(token, allowed);
}

Result<std::shared_ptr<TokenVerifier>> TokenVerifier::make(const config::JwtSettings& settings) {
  // The first call seeds the JSON library under libjwt, which must not happen on two threads at once.
  decode("e30.e30.", {});
  auto verifier = std::make_shared<TokenVerifier>(settings);
  if (const auto& url = settings.jwks_url) {
    verifier->origin_ = {.server = url->server, .pool_name = "jwks " + url->server.text()};
    if (!url->tls) return verifier;
    auto tls = http::TlsContext::for_client(settings.jwks_ca_file);
    if (!tls) return tls.error();
    verifier->origin_.tls = std::move(*tls);
  } else if (settings.secret.empty()) {
    const auto adopted = verifier->adopt(read_file(settings.jwks_file, max_jwks_bytes));
    if (!adopted) return adopted.error();
  } else {
    verifier->keys_ = std::make_shared<Keys>(Keys{{"", "HS", settings.secret}});
  }
  return verifier;
}

http::Task<TokenCheck> TokenVerifier::check(std::string_view token, http::Upstreams& upstreams, http::Signal& signal) {
  auto checked = check_now(token);
  if (checked.outcome == Outcome::valid || checked.outcome == Outcome::invalid) {
    refresh(key_lifetime, upstreams, signal.loop());
    co_return std::move(checked);
  }
  // Another thread may be the one that reads the keys, so this one looks again from time to time.
  for (Duration max_age = min_refresh_interval; refresh(max_age, upstreams, signal.loop()); max_age = key_lifetime) {
    if (signal.loop().phase() == http::Loop::Phase::aborting) break;
    co_await signal.wait(http::now() + 5ms);
  }
  co_return check_now(token);
}

TokenCheck TokenVerifier::check_now(std::string_view token) {
  std::string digest(bytes_of(sha256({token})));
  std::unique_lock lock(mutex_);
  const auto known = remembered_.find(digest);
  if (known != remembered_.end() && wall_clock().now() < known->second.expires_at) return known->second;
  const auto keys = keys_;
  lock.unlock();

  auto checked = verify(std::string(token), *keys, settings_);
  lock.lock();
  if (checked.outcome == Outcome::unknown_key && last_read_failed_) checked.outcome = Outcome::keys_unavailable;
  if (checked.outcome == Outcome::valid && keys == keys_) {
    if (remembered_.size() >= max_remembered_tokens) remembered_.clear();
    remembered_.emplace(std::move(digest), checked);
  }
  return checked;
}

bool TokenVerifier::refresh(Duration max_age, http::Upstreams& upstreams, http::Loop& loop) {
  if (!settings_.secret.empty()) return false;
  {
    const std::lock_guard lock(mutex_);
    if (reading_ || (read_at_ && http::now() - *read_at_ < max_age)) return reading_;
    reading_ = true;
  }
  read_keys(upstreams, loop);
  return true;
}

http::Detached TokenVerifier::read_keys(http::Upstreams& upstreams, http::Loop& loop) {
  const auto keep_alive = shared_from_this();
  http::Signal signal(loop);
  Result<std::string> jwks;
  if (const auto& url = settings_.jwks_url) {
    jwks = co_await http::fetch(upstreams, signal, origin_, url->authority, url->target, max_jwks_bytes, fetch_timeout);
  } else {
    jwks = read_file(settings_.jwks_file, max_jwks_bytes);
  }
  if (const auto adopted = adopt(jwks); !adopted) log::warn(adopted.error().message);
}

Result<> TokenVerifier::adopt(const Result<std::string>& jwks) {
  auto keys = jwks ? parse_jwks(*jwks) : jwks.error();
  const std::lock_guard lock(mutex_);
  reading_ = false;
  read_at_ = http::now();
  last_read_failed_ = !keys;
  if (!keys) return Error{"identity.jwt.jwks cannot be used: " + keys.error().message};
  if (*keys != *keys_) {
    keys_ = std::make_shared<Keys>(std::move(*keys));
    remembered_.clear();
  }
  return {};
}

}  // namespace semel::gateway
