#include "gateway/keys/recorder.hpp"

#include "gateway/responses/respond.hpp"
#include "http/stored.hpp"

namespace semel::gateway {

rules::event::HeadArrived Recorder::take_head() {
  const auto& head = call_.response();
  const auto is_never_replayed = [&](std::string_view name) {
    const bool is_secret = istarts_with(name, "Set-Cookie") || settings_.is_credential(name);
    const bool is_of_the_moment = istarts_with(name, "RateLimit") || istarts_with(name, "X-RateLimit-") ||
                                  iequals(name, "Idempotent-Replayed") || (head.status >= 500 && is_retry_advice(name));
    return is_secret || is_of_the_moment;
  };
  headers_ = http::to_stored(head.headers.without(is_never_replayed));
  return {head.status, head.content_length.value_or(0) > settings_.max_reply_size && !call_.stream().is_complete()};
}

// The size limit bounds what a slow client can make this hold, so the upstream is never paused for the client.
Recorder::Progress Recorder::read_body(const Audience& audience, bool late) {
  auto& upstream = call_.stream();
  if (!upstream.is_complete() && !make_room(late)) return Progress::short_of_memory;
  const auto keep = [&](std::string_view piece) {
    if (audience.filter != nullptr) piece = audience.filter->filter(piece);
    body_ += piece;
    if (audience.client != nullptr) audience.client->write_body(piece);
  };
  for (auto piece = upstream.read_body(); !piece.empty(); piece = upstream.read_body()) keep(piece);
  if (upstream.is_complete()) keep({});
  if (audience.client != nullptr) audience.client->flush();

  if (body_.size() > settings_.max_reply_size) return Progress::too_large;
  if (upstream.is_complete()) return Progress::whole;
  return upstream.fault() ? Progress::broken : Progress::incomplete;
}

bool Recorder::make_room(bool late) {
  const auto length = call_.response().content_length;
  const auto arrived = body_.size() + call_.stream().readable_bytes();
  const auto needed = std::min(arrived, length.value_or(arrived));
  if (needed <= body_.capacity()) return true;
  // Room is made only as the reply arrives, since an upstream can stall after any promise.
  const auto longest = length.value_or(settings_.max_reply_size + (2 * http::Stream::high_water));
  const auto capacity = std::max(needed, std::min(needed * (length ? 4 : 2), longest));
  const auto whole = length.value_or(capacity);
  const bool has_room = late ? share_.grow_to(capacity, whole) : share_.grow_or_overdraw(capacity, whole);
  if (has_room) reserve_exactly(body_, capacity);
  return has_room;
}

std::string Recorder::take_body() {
  share_.release();
  return std::exchange(body_, {});
}

}  // namespace semel::gateway
