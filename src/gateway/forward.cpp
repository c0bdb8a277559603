#include "gateway/forward.hpp"

#include "base/text.hpp"
#include "base/units.hpp"
#include "gateway/metering.hpp"
#include "gateway/phases.hpp"
#include "gateway/reply.hpp"

namespace semel::gateway {
namespace {

using Stop = http::Relay::Stop;

/// Servers that follow CGI read `_` in a name as `-`, so both spellings have to be kept out.
bool starts_like(std::string_view name, std::string_view prefix) {
  const auto fold = [](char c) { return c == '_' ? '-' : lower(c); };
  return std::ranges::equal(name.substr(0, prefix.size()), prefix, {}, fold, fold);
}
bool reads_as(std::string_view name, std::string_view other) {
  return name.size() == other.size() && starts_like(name, other);
}

bool is_forwarding_field(std::string_view name) {
  return starts_like(name, "X-Forwarded-") || reads_as(name, "Forwarded") || reads_as(name, "X-Real-IP");
}

bool is_withheld(const Request& request, std::string_view name) {
  if (is_forwarding_field(name) && (!request.via_trusted_proxy || name.find('_') != std::string_view::npos))
    return true;
  const auto replaces = [&](const auto& header) { return reads_as(name, header.first); };
  return starts_like(name, "Semel-") || is_unbelieved_identity(request, name) ||
         std::ranges::any_of(request.route_settings().set_headers, replaces);
}

void append_forwarding_fields(std::string& out, const Request& request) {
  const auto& head = request.head;
  const auto& peer = request.exchange.client();
  const auto is_set = [&](std::string_view name) {
    const auto names_it = [&](const auto& header) { return iequals(name, header.first); };
    return std::ranges::any_of(request.route_settings().set_headers, names_it);
  };
  const auto is_given = [&](std::string_view name) {
    return is_set(name) || (request.via_trusted_proxy && head.find(name).count > 0);
  };
  if (!is_set("X-Forwarded-For")) {
    out += "X-Forwarded-For: ";
    for (const auto& [name, value] : head.fields) {
      if (request.via_trusted_proxy && iequals(name, "X-Forwarded-For")) append(out, value, ", ");
    }
    append(out, peer.address_text, "\r\n");
  }
  if (!is_given("X-Forwarded-Proto"))
    out += peer.secure ? "X-Forwarded-Proto: https\r\n" : "X-Forwarded-Proto: http\r\n";
  if (!is_given("X-Forwarded-Host") && !head.host.empty()) http::append_field(out, "X-Forwarded-Host", head.host);
}

void report(std::string_view message) {
  static log::Throttle throttle;
  if (throttle.due()) log::warn(concat("upstream: ", message));
}

/// Such a request changes nothing, so it may go again if a pooled connection turns out to have been closed.
bool is_safe(const http::Head& head) {
  return (head.method == "GET" || head.method == "HEAD" || head.method == "OPTIONS") && !head.has_request_body();
}

}  // namespace

bool is_unbelieved_identity(const Request& request, std::string_view header) {
  const auto& sources = request.settings().identity;
  if (!reads_as(header, sources.header) && !reads_as(header, sources.tenant_header)) return false;
  return !contains(sources.trusted_from, request.exchange.client().address) ||
         (!iequals(header, sources.header) && !iequals(header, sources.tenant_header));
}

void append_upstream_head(std::string& out, const Request& request,
                          const std::function<bool(std::string_view)>& leaves_out) {
  const auto& head = request.head;
  const auto& route = request.route_settings();
  const auto& url = *route.upstream.url;
  const auto path = rules::without_segments(head.path(), route.stripped_segments);
  const auto base = path == "*" ? std::string_view() : std::string_view(url.target);
  append(out, base, path.empty() && base.empty() ? "/" : path, head.target.substr(head.path().size()),
         " HTTP/1.1\r\nHost: ", route.upstream.preserve_host && !head.host.empty() ? head.host : url.authority, "\r\n");
  for (const auto& [name, value] : head.fields) {
    if (is_withheld(request, name) || iequals(name, "X-Forwarded-For") || (leaves_out && leaves_out(name))) continue;
    http::append_field(out, name, value);
  }
  append_forwarding_fields(out, request);
}

void begin_upstream_request(const Request& request, http::Call& call) {
  const auto& route = request.route_settings();
  auto& out = call.begin_request(request.head.method);
  if (request.metering == nullptr) {
    append_upstream_head(out, request, {});
  } else {
    // The usage has to be read from the reply, and a decompressor for each stream would double its memory.
    append_upstream_head(out, request, [](std::string_view name) { return iequals(name, "Accept-Encoding"); });
    out += "Accept-Encoding: identity\r\n";
    request.metering->begin_sending();
  }
  if (route.require_identity && !request.identity.verified) return;
  for (const auto& [name, value] : route.set_headers) http::append_field(out, name, value);
}

std::optional<std::uint64_t> length_for_client(const Request& request, const http::Head& reply) {
  return request.metering != nullptr && request.metering->rewrites_reply() ? std::nullopt : reply.content_length;
}

Problem upstream_unreachable(const Error& cause) {
  report(cause.message);
  return {502, "UPSTREAM_UNREACHABLE",
          "The API cannot be reached. The request was not sent, so it is safe to try again."};
}

Problem upstream_failed(const Request& request, const http::Call& call) {
  const auto server = request.route->origin.server.text();
  if (!call.reader().fault() && call.reply().status != 101) {
    const auto limit = format_duration(request.route_settings().upstream.timeout);
    if (request.services.loop.phase() != http::Loop::Phase::aborting) report(concat(server, " was silent for ", limit));
    return {504, "UPSTREAM_TIMEOUT", concat("The API was silent for ", limit, ". The request may have taken effect.")};
  }
  const auto& fault = call.reader().fault();
  report(
      concat(server, " gave no valid reply. ", fault ? fault->detail : "It switched protocols without being asked."));
  return {502, "UPSTREAM_FAILED", "The API gave no valid reply. The request may have taken effect."};
}

Problem body_timed_out() {
  return problem_for({http::Fault::Kind::timed_out, "The request's body did not arrive in time."});
}

Refusal conclude(Request& request, const http::Call& call, Stop stop) {
  switch (stop) {
    case Stop::done: request.exchange.end_reply(); return std::nullopt;
    case Stop::client_left:
      return request.exchange.client().evicted ? problem_for(http::no_room(request.exchange.client())) : client_left();
    case Stop::client_fault: return problem_for(*request.exchange.reader().fault());
    case Stop::client_silent:
      if (request.exchange.status() != 0) request.exchange.client().stream.abandon();
      request.exchange.close_after();
      return body_timed_out();
    default: return upstream_failed(request, call);
  }
}

http::Task<Refusal> forward(Request& request) {
  auto& exchange = request.exchange;
  const auto& head = request.head;
  const auto timeout = request.route_settings().upstream.timeout;
  http::Call call(request.services.upstreams, request.route->origin, exchange.signal());
  http::Relay relay(exchange, call, timeout, request.metering);

  const bool safe = is_safe(head);
  auto stop = Stop::done;
  for (bool pooled = call.reuse_connection(safe);; pooled = false) {
    if (!pooled) {
      const auto connected = co_await call.connect(timeout);
      if (!connected) co_return upstream_unreachable(connected.error());
    }
    begin_upstream_request(request, call);
    if (head.websocket) call.stream().output() += "Connection: Upgrade\r\nUpgrade: websocket\r\n";
    if (request.whole_body != nullptr) {
      call.end_taking(std::exchange(*request.whole_body, {}));
    } else {
      call.end_head(head.chunked, head.content_length);
    }
    stop = co_await relay.run();
    if (stop != Stop::upstream_failed || !pooled || !safe || !call.ended_silently()) break;
  }
  if (stop != Stop::at_head) co_return conclude(request, call, stop);

  const auto& reply = call.reply();
  if (reply.status == 101 && !(head.websocket && reply.websocket)) co_return upstream_failed(request, call);
  if (request.metering != nullptr) {
    request.metering->take_head(reply);
    // A stream may last for minutes, and should not keep room for its prompt.
    exchange.client().stream.shrink();
    call.stream().shrink_output();
  }
  begin_upstream_reply(request, reply);
  exchange.end_head(length_for_client(request, reply));
  if (reply.status == 101) {
    co_await relay.tunnel();
    stop = Stop::done;
  } else {
    stop = co_await relay.run();
  }
  co_return conclude(request, call, stop);
}

}  // namespace semel::gateway
