#include "rules/keys.hpp"

#include <algorithm>

#include "base/digest.hpp"
#include "base/text.hpp"

namespace semel::rules {
namespace {

/// A structured-field string, in which only `"` and `\` are escaped.
std::optional<std::string> unquote(std::string_view value) {
  std::string out;
  for (std::size_t i = 1; i < value.size(); ++i) {
    if (value[i] == '"') return i + 1 == value.size() ? std::optional(out) : std::nullopt;
    if (value[i] == '\\') {
      ++i;
      if (i == value.size() || (value[i] != '"' && value[i] != '\\')) return std::nullopt;
    }
    out += value[i];
  }
  return std::nullopt;
}

KeyDigest digest_of_parts(std::string_view kind, std::initializer_list<std::string_view> parts) {
  std::string joined;
  joined.reserve(160);
  for (const auto part : parts) append_delimited(joined, part);
  KeyDigest digest{};
  std::copy_n(sha256({kind, joined}).begin(), digest.size(), digest.begin());
  return digest;
}

}  // namespace

std::optional<std::string> parse_idempotency_key(std::string_view value) {
  auto key = value.starts_with('"') ? unquote(value) : std::string(value);
  if (!key || key->empty() || key->size() > max_key_length) return std::nullopt;
  if (!std::ranges::all_of(*key, [](char c) { return c >= ' ' && c <= '~'; })) return std::nullopt;
  return key;
}

KeyDigest gateway_key_digest(const KeyScope& scope) {
  return digest_of_parts("gateway:", {scope.tenant, scope.principal, scope.use_case, scope.key});
}

KeyDigest webhook_event_digest(const std::string& route, const std::string& place, const std::string& event_id) {
  return digest_of_parts("webhook:", {route, place, event_id});
}

Resolution resolution_for(int status, const ReplyPolicy& policy) {
  const bool redirected = status == 307 || status == 308;
  const bool refused = status >= 400 && status < 500 && !policy.remember_refusals;
  if (redirected || refused || std::ranges::count(policy.release_on, status) > 0) return Resolution::release;
  return status >= 500 && policy.repeatable ? Resolution::repeatable : Resolution::finished;
}

}  // namespace semel::rules
