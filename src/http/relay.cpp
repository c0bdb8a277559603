#include "http/relay.hpp"

namespace semel::http {
namespace {

/// A client that has stopped sending has nearly always left, but a few do so and still wait for the reply. They get it
/// if the upstream is never silent for longer than this.
constexpr Duration half_closed_patience = std::chrono::milliseconds{500};

void copy(Stream& from, Stream& to) {
  if (to.unsent() >= Stream::high_water) return;
  to.flush_now(from.input());
  from.consume(from.input().size());
}

}  // namespace

void Relay::move_request_body() {
  auto& upstream = call_.stream();
  while (upstream.unsent() < Stream::high_water && !upstream.broken()) {
    auto piece = exchange_.read_body();
    const bool moved = !piece.empty();
    for (; !piece.empty(); piece = exchange_.read_body()) call_.write_body(piece);
    if (exchange_.reader().fault()) return;
    if (exchange_.reader().done()) call_.end_request();
    upstream.flush();
    if (!moved || exchange_.reader().done()) return;
  }
}

void Relay::move_reply_body() {
  // Only output that the kernel has refused wakes the relay when it leaves.
  exchange_.flush();
  if (exchange_.client().stream.unsent() >= Stream::high_water) return;
  for (auto piece = call_.read_body(); !piece.empty(); piece = call_.read_body()) {
    exchange_.write_body(filter_ != nullptr ? filter_->filter(piece) : piece, !call_.reader().done());
  }
  if (filter_ != nullptr && call_.reader().done()) exchange_.write_body(filter_->filter({}));
}

std::pair<Instant, Relay::Stop> Relay::patience(Instant since) const {
  const auto& client = exchange_.client();
  const auto& upstream = call_.stream();
  const bool client_owes_body = !exchange_.reader().done() && exchange_.status() == 0 &&
                                upstream.unsent() < Stream::high_water && !upstream.broken();
  if (client_owes_body || client.stream.unsent() >= Stream::high_water) {
    return {std::max(since, client.stream.active_at()) + client.timeout, Stop::client_silent};
  }
  // After a spell of back-pressure the upstream has had no chance to speak, so the client's progress counts too.
  const Instant heard =
      std::max({since, upstream.active_at(), exchange_.status() != 0 ? client.stream.active_at() : since});
  if (!client.stream.ended()) return {heard + upstream_timeout_, Stop::upstream_silent};
  return {heard + (ended_before_reply_ ? half_closed_patience : Duration::zero()), Stop::client_left};
}

Task<Relay::Stop> Relay::run() {
  auto& client = exchange_.client().stream;
  const bool replying = exchange_.status() != 0;
  for (const Instant since = now();;) {
    if (!replying || !client.input().empty()) ended_before_reply_ = client.ended();
    move_request_body();
    if (const auto& fault = exchange_.reader().fault()) {
      co_return fault->kind == Fault::Kind::cut ? Stop::client_left : Stop::client_fault;
    }
    if (replying) {
      move_reply_body();
      // The last bytes leave only when the handler has returned, and so has freed whatever the request held.
      if (call_.reader().done()) co_return Stop::done;
      exchange_.flush();
    } else if (call_.read_head(&exchange_)) {
      co_return Stop::at_head;
    }
    if (call_.reader().fault()) co_return Stop::upstream_failed;
    if (client.broken()) co_return Stop::client_left;
    const auto waiting = patience(since);
    if (!co_await exchange_.signal().wait(waiting.first)) co_return waiting.second;
  }
}

Task<> Relay::tunnel() {
  auto& client = exchange_.client().stream;
  auto& upstream = call_.stream();
  const auto finished = [](const Stream& from, const Stream& to) {
    return to.broken() || (from.ended() && from.input().empty() && to.unsent() == 0);
  };
  while (true) {
    copy(client, upstream);
    copy(upstream, client);
    if (finished(client, upstream) || finished(upstream, client)) break;
    if (!co_await exchange_.signal().wait(std::max(client.active_at(), upstream.active_at()) + upstream_timeout_))
      break;
  }
}

}  // namespace semel::http
