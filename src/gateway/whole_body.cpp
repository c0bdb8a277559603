#include "gateway/whole_body.hpp"

#include "gateway/forward.hpp"
#include "gateway/reply.hpp"

namespace semel::gateway {
namespace {

/// A body earns this much more time with each byte, 1 KB a second, but never has more than `client_timeout` in hand.
constexpr Duration time_for_each_byte = std::chrono::milliseconds{1};
/// For what Semel adds to an LLM call.
constexpr std::size_t spare_bytes = 64;

/// Room is made only as the body arrives, since a client can promise any length.
bool make_room(std::string& body, std::size_t needed, std::size_t longest, std::size_t promised, BufferShare& share) {
  if (needed <= body.capacity()) return true;
  const auto capacity = std::clamp(body.size() * (promised > 0 ? 4 : 2), needed, longest);
  if (!share.grow_to(capacity, std::max(capacity, promised))) return false;
  reserve_exactly(body, capacity + spare_bytes);
  return true;
}

}  // namespace

Problem too_much_buffered() {
  return problem_for({http::Fault::Kind::overloaded, "Too many large bodies are being held in memory. Try again."});
}

http::Task<Refusal> read_whole_body(http::Exchange& exchange, std::size_t most, BufferShare& share, std::string& body) {
  most = std::min(most, share.limit());
  const auto too_large = [most] {
    return Problem{413, "REQUEST_TOO_LARGE",
                   concat("This request has to be held in memory, and may have up to ", most, " bytes of body.")};
  };
  const auto promised = exchange.request().content_length.value_or(0);
  if (std::max(promised, body.size()) > most) co_return too_large();
  auto& client = exchange.client();
  Refusal refusal;
  for (auto deadline = http::Instant::max(); !refusal;) {
    const auto size_before = std::ssize(body);
    for (auto piece = exchange.read_body(); !piece.empty() && !refusal; piece = exchange.read_body()) {
      const auto needed = body.size() + piece.size();
      if (needed > most) {
        refusal = too_large();
      } else if (make_room(body, needed, promised > 0 ? promised : most, promised, share)) {
        body += piece;
      } else {
        refusal = too_much_buffered();
      }
    }
    if (refusal || exchange.reader().done()) break;
    if (const auto& fault = exchange.reader().fault()) {
      refusal = problem_for(client.evicted ? http::no_room(client) : *fault);
      break;
    }
    const auto latest = http::now() + client.timeout;
    deadline = std::min(latest, std::min(latest, deadline) + time_for_each_byte * (std::ssize(body) - size_before));
    client.body_bytes = body.capacity();
    if (!co_await client.signal.wait(deadline)) {
      exchange.close_after();
      refusal = body_timed_out();
    }
  }
  client.body_bytes = 0;
  if (client.stream.buffer_bytes() > 0) client.stream.shrink();
  if (refusal) {
    std::string().swap(body);
    share.release();
  }
  co_return std::move(refusal);
}

}  // namespace semel::gateway
