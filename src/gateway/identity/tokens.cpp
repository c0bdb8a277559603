#include "gateway/identity/tokens.hpp"

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>

#include "base/digest.hpp"
#include "base/file.hpp"
#include "base/json.hpp"
#include "base/text.hpp"
#include "http/call.hpp"

namespace semel::gateway {
namespace {

using namespace std::chrono_literals;
namespace json = boost::json;
using Outcome = TokenCheck::Outcome;

constexpr std::size_t max_jwks_bytes = std::size_t{1} << 20;
constexpr Duration key_lifetime = 5min;
/// Tokens that name made-up keys cannot make the gateway call the key server more often than this.
constexpr Duration min_refresh_interval = 2s;
constexpr Duration fetch_timeout = 5s;
constexpr double not_before_leeway_seconds = 60;

TokenCheck invalid(std::string reason) { return {.reason = std::move(reason)}; }

bool is_one_of(const json::value& value, const std::vector<std::string>& names) {
  return value.is_string() && std::ranges::count(names, std::string_view(value.get_string())) > 0;
}

/// A token that names an audience is meant for nobody else, so with none configured it is refused.
bool is_for(const json::object& claims, const std::vector<std::string>& audiences) {
  const auto* named = claims.if_contains("aud");
  if (named == nullptr && audiences.empty()) return true;
  // Cognito's access tokens have only this.
  if (named == nullptr) named = claims.if_contains("client_id");
  if (named == nullptr) return false;
  const auto is_wanted = [&](const json::value& audience) { return is_one_of(audience, audiences); };
  return named->is_array() ? std::ranges::any_of(named->get_array(), is_wanted) : is_wanted(*named);
}

/// None if the claim is not there, and empty if it is there but names nobody. Names can hold dots themselves, as
/// Auth0's URLs do, so the whole name comes first, and then each way to cut it.
std::optional<std::string> read_claim(const json::value& claims, std::string_view name) {
  if (!claims.is_object()) return "";
  if (const auto* claim = claims.get_object().if_contains(name)) {
    const auto* list = claim->if_array();
    if (list != nullptr && list->size() == 1 && list->front().is_string()) {
      return std::string(list->front().get_string());
    }
    return member_text(claims, name);
  }
  for (auto dot = name.rfind('.'); dot != std::string_view::npos; dot = name.substr(0, dot).rfind('.')) {
    const auto* inner = claims.get_object().if_contains(name.substr(0, dot));
    if (auto text = inner != nullptr ? read_claim(*inner, name.substr(dot + 1)) : std::nullopt) return text;
  }
  return std::nullopt;
}

Result<std::string> required_claim(const json::value& claims, std::string_view name, std::string_view setting) {
  auto text = read_claim(claims, name);
  if (text && !text->empty()) return std::move(*text);
  const std::string_view fault = text ? "is not a name, a whole number or a list of one name" : "is missing";
  return Error{concat("its claim ", json_quoted(name), ", the ", setting, ", ", fault)};
}

/// With its digest, twice, and the containers' own share.
std::size_t remembered_bytes(const TokenCheck& check) {
  return sizeof(TokenCheck) + check.principal.size() + check.tenant.size() + 224;
}

TokenCheck judge_claims(std::string_view payload, const config::JwtSettings& settings, Time wall_time) {
  json::error_code error;
  const auto document = json::parse(payload, error);
  if (!document.is_object()) return invalid("its claims are not a JSON object");
  const auto& claims = document.get_object();

  TokenCheck check{.outcome = Outcome::valid};
  const double now = std::chrono::duration<double>(wall_time.time_since_epoch()).count();
  if (const auto* expiry = claims.if_contains("exp")) {
    if (!expiry->is_number() || expiry->to_number<double>() <= now) return invalid("it has expired");
    check.expires_at = Time{Duration{static_cast<std::int64_t>(std::min(expiry->to_number<double>(), 1e12) * 1e6)}};
  }
  if (const auto* start = claims.if_contains("nbf")) {
    if (!start->is_number() || start->to_number<double>() > now + not_before_leeway_seconds) {
      return invalid("it is not valid yet");
    }
  }
  if (!settings.issuers.empty() && std::ranges::count(settings.issuers, member_text(document, "iss")) == 0) {
    return invalid("it is from another issuer");
  }
  if (!is_for(claims, settings.audiences)) return invalid("its audience is not the one in [identity]");

  const auto principal = required_claim(document, settings.principal_claim, "principal_claim");
  if (!principal) return invalid(principal.error().message);
  check.principal = *principal;
  if (settings.tenant_claim.empty() || (settings.tenant_optional && !read_claim(document, settings.tenant_claim))) {
    return check;
  }
  // Taken as no tenant, such tokens would share their limits and their stored replies across tenants.
  const auto tenant = required_claim(document, settings.tenant_claim, "tenant_claim");
  if (!tenant) return invalid(tenant.error().message);
  check.tenant = *tenant;
  check.tenant_was_unread = member_text(document, settings.tenant_claim).empty();
  return check;
}

TokenCheck verify(std::string_view token, const std::vector<SigningKey>& keys, const config::JwtSettings& settings,
                  Time wall_time) {
  if (!looks_like_jwt(token)) return invalid("it is not a JSON Web Token");
  const auto header = read_header(token);
  if (!header) return invalid(header.error().message);
  bool has_key = false;
  for (const auto& key : keys) {
    if (!header->key_id.empty() && !key.id.empty() && key.id != header->key_id) continue;
    has_key = true;
    if (const auto payload = verified_payload(token, *header, key)) return judge_claims(*payload, settings, wall_time);
  }
  if (has_key) return invalid("its signature is wrong");
  return {.outcome = Outcome::unknown_key, .reason = "its key is not in the key set"};
}

}  // namespace

bool looks_like_jwt(std::string_view token) {
  const auto allowed = [](char c) { return is_alphanumeric(c) || c == '-' || c == '_' || c == '.'; };
  return token.starts_with('e') && std::ranges::count(token, '.') == 2 && std::ranges::all_of(token, allowed);
}

const TokenCheck* RememberedTokens::find(const std::string& digest) const {
  const auto known = checks_.find(digest);
  return known == checks_.end() ? nullptr : &known->second;
}

void RememberedTokens::add(const std::string& digest, const TokenCheck& check) {
  if (!checks_.emplace(digest, check).second) return;
  auto& group = groups_.at(std::hash<std::string>()(check.principal) % groups_.size());
  group.digests.push_back(digest);
  group.bytes += remembered_bytes(check);
  while (group.bytes > max_group_bytes) {
    group.bytes -= remembered_bytes(checks_.extract(group.digests.front()).mapped());
    group.digests.pop_front();
  }
}

Result<std::shared_ptr<TokenVerifier>> TokenVerifier::make(const Platform& platform,
                                                           const config::JwtSettings& settings) {
  prepare_jose();
  auto verifier = std::make_shared<TokenVerifier>(platform, settings);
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

io::Task<TokenCheck> TokenVerifier::check(std::string_view token, http::Client& client, io::Signal& signal) {
  auto checked = check_now(token);
  if (checked.outcome == Outcome::valid || checked.outcome == Outcome::invalid) {
    refresh(key_lifetime, client, signal.loop());
    log_refusal(checked);
    co_return std::move(checked);
  }
  // Another thread may be the one that reads the keys, so this one looks again from time to time.
  for (Duration max_age = min_refresh_interval; refresh(max_age, client, signal.loop()); max_age = key_lifetime) {
    if (signal.loop().phase() == io::Loop::Phase::aborting) break;
    co_await signal.wait(signal.now() + 5ms);
  }
  checked = check_now(token);
  log_refusal(checked);
  co_return std::move(checked);
}

void TokenVerifier::log_refusal(const TokenCheck& check) {
  if (check.outcome == Outcome::valid) return;
  if (const std::lock_guard lock(mutex_); !throttles_[check.reason].due()) return;
  log::warn("identity.jwt: a token was refused because " + check.reason);
}

TokenCheck TokenVerifier::check_now(std::string_view token) {
  const std::string digest(bytes_of(sha256({token})));
  std::unique_lock lock(mutex_);
  const auto* known = remembered_.find(digest);
  const Time wall_time = platform_.wall_clock.now();
  if (known != nullptr && wall_time < known->expires_at) return *known;
  const auto keys = keys_;
  lock.unlock();

  auto checked = verify(token, *keys, settings_, wall_time);
  lock.lock();
  if (checked.outcome == Outcome::unknown_key && last_read_failed_) checked.outcome = Outcome::keys_unavailable;
  if (checked.outcome == Outcome::valid && keys == keys_) remembered_.add(digest, checked);
  return checked;
}

bool TokenVerifier::refresh(Duration max_age, http::Client& client, io::Loop& loop) {
  if (!settings_.secret.empty()) return false;
  {
    const std::lock_guard lock(mutex_);
    if (reading_ || (read_at_ && loop.now() - *read_at_ < max_age)) return reading_;
    reading_ = true;
  }
  read_keys(client, loop);
  return true;
}

io::Detached TokenVerifier::read_keys(http::Client& client, io::Loop& loop) {
  const auto keep_alive = shared_from_this();
  io::Signal signal(loop);
  Result<std::string> jwks;
  if (const auto& url = settings_.jwks_url) {
    jwks = co_await http::fetch(client, signal, origin_, *url, max_jwks_bytes, fetch_timeout);
  } else {
    jwks = read_file(settings_.jwks_file, max_jwks_bytes);
  }
  if (const auto adopted = adopt(jwks); !adopted) log::warn(adopted.error().message);
}

Result<> TokenVerifier::adopt(const Result<std::string>& jwks) {
  auto keys = jwks ? parse_jwks(*jwks) : jwks.error();
  const std::lock_guard lock(mutex_);
  reading_ = false;
  read_at_ = platform_.steady_clock.now();
  last_read_failed_ = !keys;
  if (!keys) return Error{"identity.jwt.jwks cannot be used: " + keys.error().message};
  if (*jwks != jwks_) {
    jwks_ = *jwks;
    keys_ = std::make_shared<Keys>(std::move(*keys));
    remembered_ = {};
  }
  return {};
}

}  // namespace semel::gateway
