#include "http/server.hpp"

#include "http/http1/server_stream.hpp"

namespace semel::http {
namespace {

using namespace std::chrono_literals;
using http1::IncomingRequest;

/// While draining, a connection that was just busy gets this long to send a request that may be on its way.
constexpr Duration drain_grace = 250ms;
/// Closing with unread input resets the connection and can destroy the response, so input is dropped for this long.
constexpr Duration linger_time = 2s;
/// An evicted client gets little more than what the kernel takes at once.
constexpr Duration evicted_send_time = 10ms;
/// A small response leaves with the loop's other writes, without its connection waiting for that.
constexpr std::size_t max_unsent_when_idle = 8'192;

constexpr Fault too_many_connections{Fault::Kind::overloaded, "There are too many open connections. Try again."};

/// Waits until the output has left. A client that takes none of it for its time-out is cut off.
io::Task<> send_rest(Downstream& downstream) {
  auto& connection = downstream.connection;
  connection.flush_now();
  const Time began = downstream.signal.now();
  while (connection.unsent() > 0 && !connection.output_failed()) {
    const Time deadline = downstream.peer.evicted ? began + evicted_send_time
                                                  : std::max(began, connection.active_at()) + downstream.peer.timeout;
    if (downstream.signal.expired(deadline)) {
      connection.reset();
    } else {
      co_await downstream.signal.wait(deadline);
    }
  }
}

io::Task<> skip_body(IncomingRequest& stream) {
  auto& signal = stream.signal();
  const Time deadline = signal.now() + stream.peer().timeout;
  while (true) {
    if (!stream.read_body().empty()) continue;
    if (stream.is_complete() || stream.fault() || signal.expired(deadline)) break;
    co_await signal.wait(deadline);
  }
}

io::Task<> drop_input(Downstream& downstream, Duration longest) {
  auto& connection = downstream.connection;
  const Time deadline = downstream.signal.now() + longest;
  while (!connection.input_ended() && !downstream.signal.expired(deadline)) {
    connection.consume(connection.input().size());
    co_await downstream.signal.wait(deadline);
  }
}

io::Task<> close_after_response(Downstream& downstream, const IncomingRequest& stream) {
  auto& connection = downstream.connection;
  if (stream.has_responded()) connection.expect_end();
  co_await send_rest(downstream);
  if (!stream.has_responded() && stream.ends_by_closing()) connection.reset();
  if (!stream.has_responded() || connection.output_failed()) co_return;
  connection.end_output();
  // Some clients send an empty line after a body, whatever they have said.
  const bool expects_no_input = stream.is_clients_last() && !stream.request().has_body() && connection.input().empty();
  if (!expects_no_input) co_await drop_input(downstream, stream.is_complete() ? drain_grace : linger_time);
}

enum class Next : std::uint8_t { another_request, still_idle, close };

io::Task<Next> serve_request(Downstream& downstream, Handler& handler, bool admitted) {
  auto& connection = downstream.connection;
  IncomingRequest stream(downstream);
  std::optional<Time> deadline;
  while (!stream.read_head() && !stream.fault()) {
    // Nothing but an empty line came.
    if (connection.input().empty()) co_return Next::still_idle;
    if (!deadline) deadline = downstream.signal.now() + downstream.peer.timeout;
    if (downstream.signal.expired(*deadline)) break;
    co_await downstream.signal.wait(*deadline);
  }
  downstream.since = connection.active_at();

  const bool has_room = admitted && !downstream.peer.evicted;
  if (has_room && stream.has_head()) {
    co_await handler.handle(stream);
  } else if (!connection.output_failed()) {
    stream.close_after();
    const auto late = late_fault(downstream.signal, "The request's headers did not arrive in time.");
    handler.refuse(stream, has_room ? stream.fault().value_or(late) : too_many_connections);
  }

  if (stream.keeps_alive()) {
    connection.flush();
    if (!stream.is_complete()) co_await skip_body(stream);
  }
  if (!stream.keeps_alive() || !stream.is_complete()) {
    co_await close_after_response(downstream, stream);
    co_return Next::close;
  }
  if (connection.unsent() > max_unsent_when_idle) co_await send_rest(downstream);
  co_return connection.output_failed() ? Next::close : Next::another_request;
}

}  // namespace

io::Detached serve(Downstreams& downstreams, io::Accepted accepted, Handler& handler) {
  auto& loop = downstreams.loop();
  const auto& tls = handler.options().tls;
  Downstream downstream(loop, accepted, tls ? &*tls : nullptr);
  auto& connection = downstream.connection;
  downstream.peer.caller = downstreams.capacity().hash_caller(downstream.peer.address);
  const Downstreams::Entry entry(downstreams, downstream);
  const bool admitted = entry.admitted();

  Duration idle_timeout = admitted ? handler.options().client_timeout : linger_time;
  downstream.peer.timeout = idle_timeout;
  while (!connection.input().empty() || !connection.input_ended()) {
    if (connection.input().empty()) {
      if (loop.phase() != io::Loop::Phase::serving) idle_timeout = drain_grace;
      const Time deadline = downstream.since + idle_timeout;
      if (downstream.signal.expired(deadline)) break;
      co_await downstream.signal.wait(deadline);
      continue;
    }
    if (admitted) downstream.peer.timeout = handler.options().client_timeout;
    const auto next = co_await serve_request(downstream, handler, admitted);
    if (next == Next::close) co_return;
    if (next == Next::still_idle) continue;
    idle_timeout = handler.options().idle_timeout;
    downstream.since = loop.now();
    downstream.has_been_served = true;
  }
  // Its first request may be on its way.
  if (downstream.peer.evicted && !downstream.has_been_served && connection.established()) {
    IncomingRequest stream(downstream);
    handler.refuse(stream, too_many_connections);
  }
  co_await send_rest(downstream);
}

}  // namespace semel::http
