#include "gateway/limits/limit_key.hpp"

#include "base/text.hpp"

namespace semel::gateway {
namespace {

using PartKind = config::KeyPart::Kind;

// A part's first byte keeps an absent or repeated value from ever equalling one that was sent.
constexpr std::string_view absent = "-";
constexpr std::string_view repeated = "+";

void append_address(std::string& key, const Address& address) {
  const auto counted = address.subscriber();
  key += '@';
  key.append(reinterpret_cast<const char*>(counted.bytes.data()), counted.bytes.size());
}

void append_value(std::string& key, std::string_view value, int count) {
  if (count == 1) {
    append_delimited(key, value);
  } else {
    key += count == 0 ? absent : repeated;
  }
}

void append_parameter(std::string& key, const Request& request, std::string_view name) {
  if (const auto value = rules::route_parameter(request.route_settings().pattern, request.segments, name)) {
    append_delimited(key, *value);
  } else {
    const auto found = request.head.find_parameter(name);
    append_value(key, form_decoded(found.value), found.count);
  }
}

void append_caller(std::string& key, const Request& request) {
  if (request.identity.verified) {
    append_delimited(key, request.identity.tenant);
    append_delimited(key, request.identity.principal);
  } else {
    append_address(key, request.client);
  }
}

void append_header(std::string& key, const Request& request, std::string_view name) {
  if (iequals(name, "Host")) {
    append_delimited(key, lowered(request.head.host));
  } else {
    const auto found = request.head.headers.find(name);
    append_value(key, found.value, found.count);
  }
}

void append_part(std::string& key, const Request& request, const config::KeyPart& part) {
  switch (part.kind) {
    case PartKind::caller: append_caller(key, request); break;
    case PartKind::route: append_delimited(key, request.route->shape); break;
    case PartKind::ip: append_address(key, request.client); break;
    case PartKind::tenant: append_delimited(key, request.identity.tenant); break;
    case PartKind::param: append_parameter(key, request, part.name); break;
    case PartKind::header: append_header(key, request, part.name); break;
  }
}

}  // namespace

void append_limit_key(std::string& key, const Request& request, const config::LimitSettings& limit) {
  // A preflight is the browser's doing and has no credentials. It must not use up its caller's limit, nor be a way past
  // it.
  const bool by_address = request.is_preflight && std::ranges::any_of(limit.by, &config::KeyPart::tells_callers_apart);
  if (by_address) append_address(key, request.client);
  for (const auto& part : limit.by) {
    if (!by_address || !part.tells_callers_apart()) append_part(key, request, part);
  }
}

}  // namespace semel::gateway
