#include "gateway/forwarding/upstream_request.hpp"

namespace semel::gateway {
namespace {

constexpr std::string_view forwarded_for = "X-Forwarded-For";

/// Servers that follow CGI read `_` in a name as `-`, so both spellings have to be kept out.
inline bool starts_like(std::string_view name, std::string_view prefix) {
  const auto fold = [](char c) { return c == '_' ? '-' : lower(c); };
  if (name.size() < prefix.size()) return false;
  for (std::size_t i = 0; i < prefix.size(); ++i) {
    if (fold(name[i]) != fold(prefix[i])) return false;
  }
  return true;
}
inline bool reads_as(std::string_view name, std::string_view other) {
  return name.size() == other.size() && starts_like(name, other);
}

bool is_forwarding_header(std::string_view name) {
  return starts_like(name, "X-Forwarded-") || reads_as(name, "Forwarded") || reads_as(name, "X-Real-IP");
}

bool is_withheld(const Request& request, std::string_view name) {
  if (is_forwarding_header(name)) {
    const bool is_believed = request.via_trusted_proxy && name.find('_') == std::string_view::npos;
    if (!is_believed || iequals(name, forwarded_for)) return true;
  }
  const auto replaces = [&](const auto& header) { return reads_as(name, header.first); };
  return starts_like(name, "Semel-") || is_untrusted_identity(request, name) ||
         std::ranges::any_of(request.route_settings().set_headers, replaces);
}

void add_forwarding_headers(http::Headers& headers, const Request& request) {
  const auto& head = request.head;
  const auto& peer = request.stream.peer();
  const auto is_set = [&](std::string_view name) {
    const auto names_it = [&](const auto& header) { return iequals(name, header.first); };
    return std::ranges::any_of(request.route_settings().set_headers, names_it);
  };
  const auto is_given = [&](std::string_view name) {
    return is_set(name) || (request.via_trusted_proxy && head.headers.has(name));
  };
  if (!is_set(forwarded_for)) {
    headers.add(forwarded_for);
    for (const auto& [name, value] : head.headers) {
      if (request.via_trusted_proxy && iequals(name, forwarded_for)) headers.append_to_last(value, ", ");
    }
    headers.append_to_last(peer.address_text);
  }
  if (!is_given("X-Forwarded-Proto")) headers.add("X-Forwarded-Proto", peer.secure ? "https" : "http");
  if (!is_given("X-Forwarded-Host") && !head.host.empty()) headers.add("X-Forwarded-Host", head.host);
}

std::string upstream_target(const Request& request) {
  const auto& route = request.route_settings();
  const auto& base = route.upstream.url->target;
  if (base.empty() && route.stripped_segments == 0) return request.head.target;
  const auto whole_path = request.head.path();
  const auto path = rules::without_segments(whole_path, route.stripped_segments);
  if (path == "*") return request.head.target;
  const auto query = std::string_view(request.head.target).substr(whole_path.size());
  return concat(base, path.empty() && base.empty() ? "/" : path, query);
}

}  // namespace

bool is_untrusted_identity(const Request& request, std::string_view header) {
  const auto& sources = request.settings().identity;
  if (!reads_as(header, sources.header) && !reads_as(header, sources.tenant_header)) return false;
  return !contains(sources.trusted_from, request.stream.peer().address) ||
         (!iequals(header, sources.header) && !iequals(header, sources.tenant_header));
}

http::RequestHead rewritten_head(const Request& request) {
  const auto& head = request.head;
  const auto& upstream = request.route_settings().upstream;
  http::RequestHead rewritten{
      .method = head.method,
      .target = upstream_target(request),
      .host = upstream.preserve_host && !head.host.empty() ? head.host : upstream.url->authority,
      .headers = head.headers.without([&](std::string_view name) { return is_withheld(request, name); }),
      .content_length = head.content_length,
      .has_unknown_length = head.has_unknown_length,
      .websocket = head.websocket};
  add_forwarding_headers(rewritten.headers, request);
  return rewritten;
}

http::RequestHead head_to_send(const Request& request) {
  const auto& route = request.route_settings();
  auto head = rewritten_head(request);
  if (request.filter != nullptr) request.filter->on_request(head);
  if (route.require_identity && !request.identity.verified) return head;
  for (const auto& [name, value] : route.set_headers) head.headers.add(name, value);
  return head;
}

}  // namespace semel::gateway
