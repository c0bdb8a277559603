#include "gateway/whole_body.hpp"

#include "gateway/forward.hpp"
#include "gateway/reply.hpp"

namespace semel::gateway {
namespace {

/// A body earns this much more time with each byte: 1 KB a second.
constexpr Duration time_for_each_byte = std::chrono::milliseconds{1};
/// Room for more is made only as it arrives.
constexpr std::uint64_t max_trusted_length = 256 << 10;

}  // namespace

Problem too_much_buffered() {
  return problem_for({http::Fault::Kind::overloaded, "Too many large bodies are being held. Try again."});
}

http::Task<Refusal> read_whole_body(http::Exchange& exchange, std::size_t most, BufferShare& share, std::string& body) {
  const auto too_large = [most] {
    return Problem{413, "REQUEST_TOO_LARGE",
                   concat("This request has to be held in memory, and may have up to ", most, " bytes of body.")};
  };
  if (exchange.request().content_length.value_or(0) > most) co_return too_large();
  body.reserve(std::min(exchange.request().content_length.value_or(0), max_trusted_length));
  for (std::optional<http::Instant> started;;) {
    for (auto piece = exchange.read_body(); !piece.empty(); piece = exchange.read_body()) body += piece;
    if (body.size() > most) co_return too_large();
    if (!share.grow_to(body.size())) co_return too_much_buffered();
    if (exchange.reader().done()) co_return std::nullopt;
    if (const auto& fault = exchange.reader().fault()) co_return problem_for(*fault);

    if (!started) started = http::now();
    const auto& client = exchange.client();
    const auto silent_since = std::max(*started, client.stream.active_at());
    const auto behind_since = *started + time_for_each_byte * std::ssize(body);
    if (!co_await exchange.signal().wait(std::min(silent_since, behind_since) + client.timeout)) break;
  }
  exchange.close_after();
  co_return body_timed_out();
}

}  // namespace semel::gateway
