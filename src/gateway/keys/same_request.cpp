#include "gateway/keys/same_request.hpp"

#include <deque>
#include <mutex>

#include "base/text.hpp"
#include "gateway/forwarding/upstream_request.hpp"
#include "rules/known_headers.hpp"

namespace semel::gateway {
namespace {

/// Each cookie is a part of the fingerprint by itself, under this and its name.
constexpr std::string_view cookie_mark = "cookie:";
/// What a principal that is not verified leaves to tell people apart.
constexpr std::string_view other_credentials_name = "other credentials";

/// Putting a body in order takes up to ten times its size, so bodies above this take turns.
constexpr std::size_t max_bytes_at_once = std::size_t{1} << 20;

std::unique_lock<std::mutex> turn_for(std::string_view body) {
  static std::mutex turns;
  return body.size() > max_bytes_at_once ? std::unique_lock(turns) : std::unique_lock<std::mutex>();
}

bool cookie_counts(const Request& request, std::string_view name) {
  const auto& settings = request.route_settings().idempotency;
  const auto& identity = request.identity;
  // Where the settings name the cookie that tells people apart, it is among the other credentials.
  const bool may_tell_apart =
      identity.principal.empty() || (identity.may_be_shared && request.settings().identity.cookie.empty());
  return may_tell_apart && !rules::cookie_changes_between_retries(name) && !settings.ignore_cookies.matches(name) &&
         !settings.ignore_headers.matches("Cookie");
}

/// Whether the request's principal already says whose it is, so that this credential may be refreshed.
bool may_be_refreshed(const Request& request, std::string_view name) {
  if (request.identity.principal.empty()) return false;
  if (rules::is_request_signature(name) || iequals(name, request.settings().identity.api_key)) return true;
  // Authorization is then among the other credentials.
  if (request.identity.may_be_shared) return iequals(name, "Authorization") || rules::guards_against_forgery(name);
  return request.route_settings().idempotency.is_credential(name);
}

/// `name` is a header's, or a cookie's behind its mark.
bool counts(const Request& request, std::string_view name) {
  const auto& settings = request.route_settings().idempotency;
  if (name == rules::unnamed_headers || name == other_credentials_name) return true;
  if (name.starts_with(cookie_mark)) return cookie_counts(request, name.substr(cookie_mark.size()));
  if (settings.ignore_headers.matches(name)) return false;
  // The operator's word that a header tells callers apart goes before the built-in list.
  if (rules::changes_between_retries(name) && !settings.names_credential(name)) return false;
  return !may_be_refreshed(request, name);
}

/// A site can name a tenant, but the page on it changes as its user moves about.
std::string_view origin_of(std::string_view url) {
  const auto scheme_end = url.find("://");
  return scheme_end == std::string_view::npos ? url : url.substr(0, url.find_first_of("/?", scheme_end + 3));
}

/// The headers of a request that count.
class CountedHeaders {
 public:
  explicit CountedHeaders(const Request& request) : request_(request) {
    const bool has_one_type = request.head.headers.find("Content-Type").count == 1;
    for (const auto& [name, value] : request.head.headers) {
      if (iequals(name, "Idempotency-Key") || (has_one_type && iequals(name, "Content-Type"))) continue;
      if (iequals(name, "Cookie")) {
        add_cookies(value);
      } else if (iequals(name, "Forwarded")) {
        add_forwarded_hosts(value);
      } else if (iequals(name, "Referer")) {
        add("referer", origin_of(value));
      } else if (!iequals(name, "X-Forwarded-Host") || !iequals(value, request.head.host)) {
        add(lowered(name), value);
      }
    }
    const auto& others = request.identity.other_credentials;
    if (!others.empty()) headers_.emplace_back(other_credentials_name, others);
  }

  std::span<const rules::Header> all() const { return headers_; }

 private:
  void add(std::string name, std::string_view value) {
    if (!counts(request_, name)) return;
    if (!names_) names_.emplace();
    headers_.emplace_back(names_->emplace_back(std::move(name)), value);
  }

  void add_cookies(std::string_view cookies) {
    while (!cookies.empty()) {
      const auto cookie = trim(cut(cookies, ';'));
      const auto equals = cookie.find('=');
      // Without a name it is all value, which must not be stored.
      auto name = equals == std::string_view::npos ? "" : trim(cookie.substr(0, equals));
      // Some servers also begin a cookie after a comma or a space, so a known name could hide another.
      if (cookie.find('=', cookie.find_first_of(", \t", equals)) != std::string_view::npos) name = "";
      if (!cookie.empty()) add(concat(cookie_mark, name), cookie);
    }
  }

  /// The rest of the field changes with the way that a retry takes, but a host can name a tenant.
  void add_forwarded_hosts(std::string_view hops) {
    while (!hops.empty()) {
      for (auto hop = cut(hops, ','); !hop.empty();) {
        auto value = trim(cut(hop, ';'));
        if (!iequals(cut(value, '='), "host")) continue;
        if (value.starts_with('"')) value = value.substr(1, value.size() - 2);
        if (!iequals(value, request_.head.host)) add("forwarded", value);
      }
    }
  }

  const Request& request_;
  /// Made only when it is needed, since an empty one allocates.
  std::optional<std::deque<std::string>> names_;
  std::vector<rules::Header> headers_;
};

rules::RequestContent content_of(const http::RequestHead& head, std::string_view body,
                                 std::span<const rules::Header> headers) {
  // With two types, the upstream could read the body as something other than what was compared.
  const auto type = head.headers.find("Content-Type");
  return {head.method, head.host, head.path(), head.query(), type.count == 1 ? type.value : "", body, headers};
}

std::uint64_t hash_flow(const Request& request, std::span<const rules::Header> headers) {
  auto hash = request.caller;
  const auto mix = [&](std::string_view text) { hash = (hash * 31) + request.services.capacity().hash_caller(text); };
  mix(request.head.method);
  mix(request.head.path());
  for (const auto& [name, value] : headers) mix(value);
  return hash;
}

/// In words, with the names of cookies only for the operator.
std::string describe(const rules::Differences& differences, bool names_cookies) {
  constexpr std::size_t max_named = 8;
  std::vector<std::string> parts;
  if (differences.target) parts.emplace_back("the path (or the method, the host or the query)");
  if (differences.content) parts.emplace_back("the content");
  for (const std::string_view name : differences.headers) {
    auto part = name.find(' ') != std::string_view::npos ? std::string(name) : concat("the header ", name);
    if (name.starts_with(cookie_mark)) {
      part = concat("the header cookie", names_cookies ? concat(" (", name.substr(cookie_mark.size()), ")") : "");
    }
    if (parts.size() < max_named && std::ranges::count(parts, part) == 0) parts.push_back(std::move(part));
  }
  std::string words;
  for (const auto& part : parts) append(words, words.empty() ? "" : ", ", part);
  return words;
}

void log_mismatch(const Request& request, const rules::Differences& differences) {
  static log::Throttle throttle(20);
  if (!throttle.due()) return;
  const bool only_headers = !differences.target && !differences.content && !differences.headers.empty();
  const bool has_credential = std::ranges::any_of(differences.headers, [&](const std::string& name) {
    return name == other_credentials_name || request.route_settings().idempotency.is_credential(name);
  });
  log::info(concat(
      "a key was used again on ", request.head.method, " ", request.head.path().substr(0, 200),
      ", and refused. It differs in ", request.differs, ".",
      only_headers && !has_credential
          ? " If that changes between a caller's retries and never tells callers apart, add it to ignore_headers "
            "or ignore_cookies."
          : "",
      only_headers && request.identity.principal.empty()
          ? " If it is a credential that gets refreshed, set up [identity]."
          : ""));
}

}  // namespace

Refusal fingerprint_request(const Request& request, std::string_view body, ledger::Claim& claim) {
  const CountedHeaders headers(request);
  const auto turn = turn_for(body);
  auto fingerprint = rules::fingerprint(content_of(request.head, body, headers.all()));
  if (!fingerprint) return Problem{400, "REQUEST_TOO_DEEP", fingerprint.error().message};
  claim.fingerprint = std::move(*fingerprint);
  claim.writer = {request.caller, hash_flow(request, headers.all())};
  return std::nullopt;
}

rules::Fingerprint former_fingerprint(const Request& request, std::string_view body) {
  const auto& settings = request.route_settings().idempotency;
  std::vector<rules::Header> credentials;
  for (const auto& [name, value] : request.head.headers) {
    if (!request.identity.principal.empty()) break;
    if (settings.may_be_credential(name) || is_untrusted_identity(request, name)) credentials.emplace_back(name, value);
  }
  if (const auto& others = request.identity.other_credentials; !others.empty()) credentials.emplace_back("", others);
  const auto turn = turn_for(body);
  return *rules::fingerprint_version_1(content_of(request.head, body, credentials));
}

Refusal compare_with_record(Request& request, std::string_view body, const rules::Fingerprint& own,
                            const rules::Fingerprint& stored) {
  rules::Differences differences;
  if (rules::is_version_1(stored)) {
    if (former_fingerprint(request, body) == stored) return std::nullopt;
  } else if (stored.starts_with(own.front())) {
    differences = rules::differences(stored, own);
    std::erase_if(differences.headers, [&](const std::string& name) { return !counts(request, name); });
    if (!differences.target && !differences.content && differences.headers.empty()) return std::nullopt;
  }
  const auto in_words = [&](bool names_cookies) {
    auto words = describe(differences, names_cookies);
    return words.empty() ? "the content, the path or the credentials" : words;
  };
  request.differs = in_words(true);
  log_mismatch(request, differences);
  return Problem{
      422, "IDEMPOTENT_REQUEST_MISMATCH",
      concat("This key was used for a request that differs in ", in_words(false),
             ". Send a retry exactly as the first time. Use a new key only for a new request, since that runs.")};
}

}  // namespace semel::gateway
