#include "gateway/forwarding/forward.hpp"

#include "base/units.hpp"
#include "gateway/forwarding/upstream_request.hpp"
#include "gateway/phases.hpp"
#include "gateway/responses/respond.hpp"

namespace semel::gateway {
namespace {

using ProxyOutcome = http::Proxy::Outcome;

void log_upstream_failure(std::string_view message) {
  static log::Throttle throttle;
  if (throttle.due()) log::warn(concat("upstream: ", message));
}

/// Such a request changes nothing, so it may go again if a pooled connection turns out to have been closed.
bool is_safe(const Request& request) {
  const auto& head = request.head;
  return (head.is("GET") || head.is("HEAD") || head.is("OPTIONS")) && !head.has_body() && !request.body;
}

Refusal refusal_after(ProxyOutcome outcome, Request& request, const http::Call& call, const http::Proxy& proxy) {
  auto& stream = request.stream;
  switch (outcome) {
    case ProxyOutcome::done: break;
    case ProxyOutcome::client_left: return stream.peer().evicted ? body_unreadable(stream) : client_left();
    case ProxyOutcome::client_fault: return body_unreadable(stream);
    case ProxyOutcome::client_timed_out:
      if (stream.status() != 0) stream.reset();
      stream.close_after();
      return body_timed_out(stream);
    case ProxyOutcome::upstream_failed: return upstream_problem(request, call, proxy.upstream_error());
  }
  return std::nullopt;
}

}  // namespace

Problem upstream_problem(const Request& request, const http::Call& call, const Error& error) {
  if (error.kind == Error::Kind::failed) {
    log_upstream_failure(error.message);
    return {502, "UPSTREAM_UNREACHABLE",
            "The API cannot be reached. The request was not sent, so it is safe to try again."};
  }
  const auto server = request.route->origin.server.text();
  if (!call.timed_out()) {
    log_upstream_failure(concat(server, ": ", error.message));
    return {502, "UPSTREAM_FAILED", "The API gave no valid reply. The request may have taken effect."};
  }
  const auto timeout = format_duration(request.route_settings().upstream.timeout);
  const bool is_stopping = request.services.loop.phase() == io::Loop::Phase::aborting;
  if (!is_stopping) log_upstream_failure(concat(server, " was silent for ", timeout));
  return {504, "UPSTREAM_TIMEOUT", concat("The API was silent for ", timeout, ". The request may have taken effect.")};
}

io::Task<Refusal> pass_response_on(Request& request, http::Call& call, http::Proxy& proxy, std::string received) {
  auto& stream = request.stream;
  auto& head = call.response();
  if (stream.status() == 0) {
    add_gateway_headers(head, request);
    stream.send_head(head);
  }
  if (head.status == 101) {
    co_await proxy.tunnel();
    co_return std::nullopt;
  }
  if (!received.empty()) stream.write_body(std::exchange(received, {}));
  // A client that has its response may send the next request at once, which must find this one's slots free.
  const http::Proxy::BodyOptions options{request.filter, request.filter != nullptr || request.charges.holds_slots()};
  const auto outcome = co_await proxy.move_response_body(options);
  co_return refusal_after(outcome, request, call, proxy);
}

io::Task<Refusal> forward(Request& request) {
  auto& stream = request.stream;
  const auto timeout = request.route_settings().upstream.timeout;
  http::Call call(request.services.client, request.route->origin, stream.signal(), {timeout, is_safe(request)});
  const auto connected = co_await call.connect();
  if (!connected) co_return upstream_problem(request, call, connected.error());
  if (request.body) {
    call.send_taking(head_to_send(request), request.body->take());
  } else {
    call.send_head(head_to_send(request));
  }

  http::Proxy proxy(stream, call, timeout);
  const auto outcome = co_await proxy.await_response_head();
  if (outcome != ProxyOutcome::done) co_return refusal_after(outcome, request, call, proxy);
  if (request.filter != nullptr) request.filter->on_response(call.response());
  co_return co_await pass_response_on(request, call, proxy);
}

}  // namespace semel::gateway
