#include "base/text.hpp"
#include "gateway/phases.hpp"

namespace semel::gateway {
namespace {

/// Some load balancers write a port too.
std::optional<Address> parse_hop(std::string_view hop) {
  if (const auto address = Address::parse(hop)) return address;
  if (hop.starts_with('[')) return Address::parse(hop.substr(1, hop.find(']') - 1));
  return Address::parse(cut(hop, ':'));
}

/// The last address that no trusted proxy owns. What stands before it came from the client, which can write anything.
Address forwarded_client(const http::RequestHead& head, Address client, std::span<const Network> trusted) {
  for (auto index = head.headers.size(); index > 0; --index) {
    const auto header = head.headers[index - 1];
    if (!iequals(header.name, "X-Forwarded-For")) continue;
    for (auto hops = header.value; !hops.empty();) {
      const auto comma = hops.rfind(',');
      const auto hop = parse_hop(trim(hops.substr(comma + 1)));
      if (!hop) return client;
      client = *hop;
      if (!contains(trusted, client)) return client;
      hops = hops.substr(0, comma == std::string_view::npos ? 0 : comma);
    }
  }
  return client;
}

void find_client(Request& request) {
  const auto& peer = request.stream.peer();
  const auto& trusted = request.settings().trusted_proxies;
  request.via_trusted_proxy = request.is_forward_auth || contains(trusted, peer.address);
  request.client = request.via_trusted_proxy ? forwarded_client(request.head, peer.address, trusted) : peer.address;

  static std::atomic<bool> warned{false};
  if (request.via_trusted_proxy || warned.load(std::memory_order_relaxed)) return;
  if (request.head.headers.has("X-Forwarded-For") && peer.address.is_private() && !warned.exchange(true)) {
    log::warn(concat(peer.address_text,
                     " sends X-Forwarded-For but is not in trusted_proxies, so all its clients count "
                     "as one; add it there if it is your load balancer"));
  }
}

const Route& route_of(const Plan& plan, const rules::RouteMatch& match) {
  return match.route ? plan.routes[*match.route] : plan.unmatched;
}

/// An encoded slash stays in its segment if that leads to an upstream which is known to read it so.
rules::RouteMatch match_route(const Plan& plan, std::string_view method, std::string_view path) {
  constexpr auto literal = rules::EncodedSlashes::literal;
  if (path.find('%') != std::string_view::npos) {
    auto match = plan.router.match(method, path, literal);
    if (route_of(plan, match).settings->upstream.encoded_slashes == literal) return match;
  }
  return plan.router.match(method, path);
}

/// An application's webhook handler may take any method, and trusts what reaches it. Providers check a URL with GET or
/// HEAD, so those pass, as does a method for which the webhook's very path has a route of its own.
Refusal guard_webhook_path(const Request& request) {
  const auto& head = request.head;
  const auto& route = request.route_settings();
  if (route.webhook || ((head.is("GET") || head.is("HEAD")) && !head.has_body())) return std::nullopt;
  const auto path_of = [](std::string_view shape) { return shape.substr(shape.find(' ') + 1); };
  for (const auto& method : request.plan->webhook_methods) {
    const auto match = match_route(*request.plan, method, head.path());
    const auto& other = route_of(*request.plan, match);
    if (!other.settings->webhook) continue;
    if (iequals(route.pattern.method, head.method) && path_of(request.route->shape) == path_of(other.shape)) continue;
    return Problem{.status = 405,
                   .code = "METHOD_NOT_ALLOWED",
                   .detail = concat("This is a webhook's path, which takes only a signed ", method, "."),
                   .allow = concat(method, ", GET, HEAD")};
  }
  return std::nullopt;
}

}  // namespace

Refusal find_route(Request& request) {
  find_client(request);
  const auto& head = request.head;
  request.is_preflight = head.is("OPTIONS") && !head.has_body() && head.headers.has("Origin") &&
                         head.headers.has("Access-Control-Request-Method");

  const auto path = head.path();
  auto match = match_route(*request.plan, head.method, path);
  request.route = &route_of(*request.plan, match);
  request.segments = std::move(match.segments);
  const auto& route = request.route_settings();
  if (!route.upstream.url && !request.is_forward_auth) {
    return Problem{404, "ROUTE_NOT_FOUND", "No route matches this request."};
  }

  // A doubtful spelling may lead into a route's rules, but never into its exemptions or out of its part of the
  // upstream.
  const auto& usual = request.settings().unmatched;
  const bool exempts = !route.inherit_limits || route.cost == 0 || route.stripped_segments > 0 ||
                       !route.set_headers.empty() || (usual.idempotency.enabled && !route.idempotency.enabled);
  const bool escapes =
      route.upstream.url && !route.upstream.url->target.empty() &&
      rules::climbs_out(rules::without_segments(path, route.stripped_segments), route.upstream.encoded_slashes);
  if (match.ambiguous || (match.uncertain && exempts) || escapes) {
    return Problem{400, "PATH_AMBIGUOUS",
                   "Servers read this path in different ways. Send it without dot segments, semicolons, backslashes or "
                   "encoded slashes."};
  }
  return request.is_forward_auth ? std::nullopt : guard_webhook_path(request);
}

}  // namespace semel::gateway
