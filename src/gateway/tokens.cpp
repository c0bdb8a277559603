#include "gateway/tokens.hpp"

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>

#include "base/digest.hpp"
#include "base/file.hpp"
#include "base/json.hpp"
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

TokenCheck invalid(std::string_view reason) { return {.reason = reason}; }

/// A token that names an audience is meant for nobody else, so with none configured it is refused.
bool is_for(const json::value* named, std::string_view audience) {
  if (named == nullptr) return audience.empty();
  const json::value wanted = json::string_view(audience);
  return named->is_array() ? std::ranges::count(named->get_array(), wanted) > 0 : *named == wanted;
}

TokenCheck judge_claims(std::string_view payload, const config::JwtSettings& settings) {
  json::error_code error;
  const auto document = json::parse(payload, error);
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
  if (!settings.issuer.empty() && member_text(document, "iss") != settings.issuer)
    return invalid("it is from another issuer");
  if (!is_for(claims.if_contains("aud"), settings.audience))
    return invalid("its audience is not the one in [identity]");
  check.principal = member_text(document, settings.principal_claim);
  if (check.principal.empty()) return invalid("it does not have the claim that names the caller");
  if (!settings.tenant_claim.empty()) check.tenant = member_text(document, settings.tenant_claim);
  return check;
}

TokenCheck verify(std::string_view token, const std::vector<SigningKey>& keys, const config::JwtSettings& settings) {
  const auto header = looks_like_jwt(token) ? read_header(token) : std::nullopt;
  if (!header) return invalid("it is not a JSON Web Token signed with an HS, RS, PS or ES algorithm");
  bool has_key = false;
  for (const auto& key : keys) {
    if (!header->key_id.empty() && !key.id.empty() && key.id != header->key_id) continue;
    has_key = true;
    if (!key.algorithm.empty() && key.algorithm != header->algorithm) continue;
    if (const auto payload = verified_payload(token, key)) return judge_claims(*payload, settings);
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
  // The first call seeds the JSON library under cjose, which must not happen on two threads at once.
  read_header("e30.e30.");
  auto verifier = std::make_shared<TokenVerifier>(settings);
  if (const auto& url = settings.jwks_url) {
    auto origin = http::Origins().make(*url, settings.jwks_ca_file);
    if (!origin) return origin.error();
    verifier->origin_ = std::move(*origin);
  } else if (settings.secret.empty()) {
    const auto adopted = verifier->adopt(read_file(settings.jwks_file, max_jwks_bytes));
    if (!adopted) return adopted.error();
  } else {
    verifier->keys_ = std::make_shared<Keys>(Keys{SigningKey::from_secret(settings.secret)});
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

  auto checked = verify(token, *keys, settings_);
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
  if (*jwks != jwks_) {
    jwks_ = *jwks;
    keys_ = std::make_shared<Keys>(std::move(*keys));
    remembered_.clear();
  }
  return {};
}

}  // namespace semel::gateway
