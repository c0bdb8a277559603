#include "http/server.hpp"

namespace semel::http {
namespace {

using namespace std::chrono_literals;

/// While draining, a connection that was just busy gets this long to send a request that may be on its way.
constexpr Duration drain_grace = 250ms;
/// Closing with unread input resets the connection and can destroy the reply, so input is dropped for up to this long.
constexpr Duration linger_time = 2s;
/// A small reply leaves with the loop's other writes, without its connection waiting for that.
constexpr std::size_t max_unsent_when_idle = 2'048;

Task<> skip_body(Exchange& exchange) {
  auto& reader = exchange.reader();
  const Instant deadline = now() + exchange.client().timeout;
  while (!reader.done() && !reader.fault()) {
    if (!exchange.read_body().empty()) continue;
    if (reader.done() || reader.fault()) break;
    if (!co_await exchange.signal().wait(deadline)) break;
  }
}

Task<> close_gently(Client& client, bool expects_input) {
  auto& stream = client.stream;
  if (stream.broken()) co_return;
  stream.end_output();
  const Instant deadline = now() + (expects_input ? linger_time : drain_grace);
  while (!stream.ended()) {
    stream.consume(stream.input().size());
    if (!co_await client.signal.wait(deadline)) break;
  }
}

enum class Next : std::uint8_t { another_request, still_idle, close };

Task<Next> serve_request(Client& client, Handler& handler, bool admitted) {
  auto& stream = client.stream;
  Exchange exchange(client);
  auto& reader = exchange.reader();
  std::optional<Fault> fault;
  for (Instant deadline; !reader.read_head(stream) && !reader.fault();) {
    // Nothing but an empty line came.
    if (stream.input().empty()) co_return Next::still_idle;
    if (deadline == Instant{}) deadline = now() + client.timeout;
    if (!co_await client.signal.wait(deadline)) {
      fault = {Fault::Kind::timed_out, "The request's headers did not arrive in time."};
      break;
    }
  }
  if (reader.fault()) fault = reader.fault();
  if (!admitted || client.evicted) fault = no_room(client);
  client.since = stream.active_at();

  if (fault) {
    exchange.close_after();
    if (!stream.broken()) handler.refuse(exchange, *fault);
  } else {
    co_await handler.handle(exchange);
  }

  stream.flush();
  if (exchange.keeps_alive() && !reader.done()) co_await skip_body(exchange);
  const bool stays_open = exchange.keeps_alive() && reader.done();
  if (!stays_open || stream.unsent() > max_unsent_when_idle) co_await client.send_rest();
  if (!exchange.replied() && exchange.ends_by_closing()) stream.abandon();
  if (!stays_open && exchange.replied()) co_await close_gently(client, !reader.done());
  co_return stays_open && !stream.broken() ? Next::another_request : Next::close;
}

}  // namespace

Fault no_room(const Client& client) {
  return {Fault::Kind::overloaded,
          client.evicted && client.exchange->reader().has_head()
              ? "The request's body had stalled while the gateway was short of room. Try again."
              : "There are too many open connections. Try again."};
}

Detached serve(Clients& clients, Accepted accepted, Handler& handler) {
  auto& loop = clients.loop();
  const auto& tls = handler.options().tls;
  Client client{Signal(loop), Stream::accept(loop, accepted.socket, accepted.v6, tls ? &*tls : nullptr), accepted.peer,
                accepted.peer.text(), tls.has_value()};
  auto& stream = client.stream;
  stream.watch(&client.signal);
  client.caller = hash_caller(client.address);
  client.since = stream.active_at();
  const Clients::Entry entry(clients, client);
  const bool admitted = entry.admitted();

  Duration patience = admitted ? handler.options().client_timeout : linger_time;
  client.timeout = patience;
  while (!stream.input().empty() || !stream.ended()) {
    if (stream.input().empty()) {
      stream.shrink();
      if (loop.phase() != Loop::Phase::serving) patience = drain_grace;
      if (!co_await client.signal.wait(client.since + patience)) break;
      continue;
    }
    if (admitted) client.timeout = handler.options().client_timeout;
    const auto next = co_await serve_request(client, handler, admitted);
    if (next == Next::close) co_return;
    if (next == Next::still_idle) continue;
    patience = handler.options().idle_timeout;
    client.since = now();
    client.has_been_served = true;
  }
  // Its first request may be on its way.
  if (client.evicted && !client.has_been_served && stream.established()) {
    Exchange exchange(client);
    handler.refuse(exchange, no_room(client));
  }
  co_await client.send_rest();
}

}  // namespace semel::http
