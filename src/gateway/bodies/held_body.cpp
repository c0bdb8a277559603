#include "gateway/bodies/held_body.hpp"

#include "gateway/request.hpp"

namespace semel::gateway {
namespace {

/// A body earns this much more time with each byte, 1 KB a second, but never has more than `client_timeout` in hand.
constexpr Duration time_for_each_byte = std::chrono::milliseconds{1};
/// For what Semel adds to an LLM call.
constexpr std::size_t spare_bytes = 64;

Problem too_large(std::size_t max_bytes) {
  return {413, "REQUEST_TOO_LARGE",
          concat("This request has to be held in memory, and may have up to ", max_bytes, " bytes of body.")};
}

/// Room is made only as the body arrives, since a client can promise any length.
bool make_room(HeldBody& body, std::size_t needed, std::size_t longest, std::size_t promised) {
  if (needed <= body.bytes.capacity()) return true;
  const auto capacity = std::clamp(body.bytes.size() * (promised > 0 ? 4 : 2), needed, longest);
  if (!body.share.grow_to(capacity, std::max(capacity, promised))) return false;
  reserve_exactly(body.bytes, capacity + spare_bytes);
  return true;
}

Refusal read_available(HeldBody& body, http::ServerStream& stream, std::size_t max_bytes) {
  const auto promised = stream.request().content_length.value_or(0);
  if (std::max(promised, body.bytes.size()) > max_bytes) return too_large(max_bytes);
  for (auto piece = stream.read_body(); !piece.empty(); piece = stream.read_body()) {
    const auto needed = body.bytes.size() + piece.size();
    if (needed > max_bytes) return too_large(max_bytes);
    if (!make_room(body, needed, promised > 0 ? promised : max_bytes, promised)) return too_much_buffered();
    body.bytes += piece;
  }
  if (stream.fault()) return body_unreadable(stream);
  return std::nullopt;
}

}  // namespace

io::Task<Refusal> HeldBody::read(http::ServerStream& stream, std::size_t max_bytes) {
  max_bytes = std::min(max_bytes, share.limit());
  auto& peer = stream.peer();
  auto& signal = stream.signal();
  Time deadline = Time::max();
  auto size_before = std::ssize(bytes);
  auto refusal = read_available(*this, stream, max_bytes);
  while (!refusal && !stream.is_complete()) {
    const Time latest = signal.now() + peer.timeout;
    const Duration earned = time_for_each_byte * (std::ssize(bytes) - size_before);
    deadline = std::min(latest, std::min(latest, deadline) + earned);
    if (signal.expired(deadline)) {
      stream.close_after();
      refusal = body_timed_out(stream);
      break;
    }
    peer.held_body_bytes = bytes.capacity();
    size_before = std::ssize(bytes);
    co_await signal.wait(deadline);
    refusal = read_available(*this, stream, max_bytes);
  }
  peer.held_body_bytes = 0;
  if (refusal) take();
  co_return std::move(refusal);
}

std::string HeldBody::take() {
  share.release();
  return std::exchange(bytes, {});
}

io::Task<Refusal> hold_body(Request& request, std::size_t max_bytes) {
  if (!request.body) request.body.emplace(request.services.capacity(), request.caller);
  return request.body->read(request.stream, max_bytes);
}

Problem too_much_buffered() {
  return problem_for({http::Fault::Kind::overloaded, "Too many large bodies are being held in memory. Try again."});
}

}  // namespace semel::gateway
