#include "http/proxy.hpp"

namespace semel::http {
namespace {

/// A client that has stopped sending has nearly always left, but a few do so and still wait for the response. They get
/// it if the upstream is never silent for longer than this.
constexpr Duration half_closed_timeout = std::chrono::milliseconds{500};

void copy_available(Stream& from, Stream& to) {
  to.flush_now();
  if (!to.is_writable()) return;
  for (auto piece = from.read_body(); !piece.empty(); piece = from.read_body()) to.write_body(piece);
  to.flush_now();
}

bool has_finished(const Stream& from, const Stream& to) {
  return to.output_failed() || ((from.is_complete() || from.fault()) && to.unsent() == 0);
}

}  // namespace

void Proxy::move_request_body() {
  auto& upstream = call_.stream();
  if (client_.is_complete() || upstream.output_failed()) return;
  if (upstream.is_writable()) {
    for (auto piece = client_.read_body(); !piece.empty(); piece = client_.read_body()) upstream.write_body(piece);
  }
  if (client_.fault()) return;
  if (client_.is_complete()) upstream.end_body({});
  upstream.flush();
}

void Proxy::move_response_pieces(const BodyOptions& options) {
  auto& upstream = call_.stream();
  auto* filter = options.filter;
  const auto splices = [&] { return filter == nullptr && upstream.splice_body_to(client_); };
  if (splices() || !client_.is_writable()) return;
  std::string last_piece;
  for (auto piece = upstream.read_body(); !piece.empty(); piece = upstream.read_body()) {
    if (filter != nullptr) piece = filter->filter(piece);
    if (upstream.is_complete() && options.holds_back_end) {
      last_piece = piece;
      break;
    }
    client_.write_body(piece);
    if (splices()) return;
  }
  if (!upstream.is_complete()) return;
  if (filter != nullptr) last_piece += filter->filter({});
  client_.end_body(last_piece);
}

Proxy::Timeout Proxy::next_timeout(Time since) const {
  if (const auto& fault = client_.fault()) {
    return {Time::min(), fault->kind == Fault::Kind::truncated ? Outcome::client_left : Outcome::client_fault};
  }
  if (client_.output_failed()) return {Time::min(), Outcome::client_left};

  const auto& upstream = call_.stream();
  const bool is_responding = client_.status() != 0;
  const bool client_owes_body =
      !client_.is_complete() && !is_responding && upstream.is_writable() && !upstream.output_failed();
  if (client_owes_body || client_.is_blocked()) {
    return {std::max(since, client_.active_at()) + client_.peer().timeout, Outcome::client_timed_out};
  }
  // After a spell of back-pressure the upstream has had no chance to speak, so the client's progress counts too.
  const Time heard = std::max({since, upstream.active_at(), is_responding ? client_.active_at() : since});
  if (!client_.peer_closed()) return {heard + upstream_timeout_, Outcome::upstream_failed};
  return {heard + (closed_early_ ? half_closed_timeout : Duration::zero()), Outcome::client_left};
}

io::Task<Proxy::Outcome> Proxy::await_response_head() {
  struct Waiting {
    Time since;
    Outcome at_timeout = Outcome::upstream_failed;
  } waiting{client_.signal().now()};
  const Call::Deadline deadline = [this, &waiting] {
    closed_early_ = client_.peer_closed();
    move_request_body();
    const auto timeout = next_timeout(waiting.since);
    waiting.at_timeout = timeout.outcome;
    return timeout.at;
  };
  const auto received = co_await call_.receive_head(deadline, &client_);
  if (client_.fault()) co_return waiting.at_timeout;
  if (received) co_return Outcome::done;
  upstream_error_ = received.error();
  co_return call_.timed_out() ? waiting.at_timeout : Outcome::upstream_failed;
}

io::Task<Proxy::Outcome> Proxy::move_response_body(BodyOptions options) {
  auto& signal = client_.signal();
  std::optional<Time> since;
  while (true) {
    // A client that has sent another request behind this one is waiting for both.
    if (client_.readable_bytes() > 0) closed_early_ = client_.peer_closed();
    move_request_body();
    if (!client_.fault()) move_response_pieces(options);
    if (client_.has_responded()) co_return Outcome::done;
    client_.flush();

    if (!since) since = signal.now();
    const auto timeout = next_timeout(*since);
    const bool upstream_failed = call_.stream().fault() && !client_.fault();
    if (upstream_failed || signal.expired(timeout.at)) {
      upstream_error_ = call_.error();
      co_return upstream_failed ? Outcome::upstream_failed : timeout.outcome;
    }
    co_await signal.wait(timeout.at);
  }
}

io::Task<> Proxy::tunnel() {
  auto& signal = client_.signal();
  auto& upstream = call_.stream();
  while (true) {
    copy_available(client_, upstream);
    copy_available(upstream, client_);
    const Time deadline = std::max(client_.active_at(), upstream.active_at()) + upstream_timeout_;
    if (has_finished(client_, upstream) || has_finished(upstream, client_) || signal.expired(deadline)) break;
    co_await signal.wait(deadline);
  }
  client_.end_body({});
}

}  // namespace semel::http
