#include "gateway/keyed_run.hpp"

#include "base/digest.hpp"
#include "base/text.hpp"
#include "gateway/forward.hpp"
#include "gateway/metering.hpp"
#include "gateway/reply.hpp"

namespace semel::gateway {
namespace {

using namespace std::chrono_literals;
using rules::KeyState;

constexpr Duration late_reply_patience = 10min;
/// For each thread.
constexpr std::size_t max_awaited_late_replies = 1'024;
constexpr Duration settle_retry_interval = 250ms;
constexpr Duration memory_poll_interval = 20ms;

}  // namespace

std::string name_of(const ledger::Attempt& attempt) { return "key " + to_hex(bytes_of(attempt.digest)); }

Problem still_in_flight() {
  return {409, "IDEMPOTENT_IN_FLIGHT", "A request with this key is still running. Try again with the same key.",
          Problem::Retry::later};
}

Problem reply_not_stored() {
  return {503, "LEDGER_UNAVAILABLE",
          "The request was sent, but its outcome cannot be stored yet. Try again with the same key.",
          Problem::Retry::later};
}

Problem outcome_unknown() {
  return {409, "IDEMPOTENT_OUTCOME_UNKNOWN",
          "The request was sent, but no reply came, so it may or may not have taken effect. Do not send it under a new "
          "key: ask the API's operator to settle this one.",
          Problem::Retry::never};
}

KeyedRun::KeyedRun(const Request& request, const ledger::Claim& claim)
    : services_(request.services),
      plan_(request.plan),
      route_(request.route_settings()),
      call_(services_.upstreams, request.route->origin, request.exchange.signal()),
      share_(services_.clients.capacity(), request.caller) {
  settlement_.attempt = claim.attempt;
  settlement_.writer = claim.writer;
  settlement_.retention = claim.retention;
  settlement_.transactional = route_.idempotency.transactional;
}

http::Task<Refusal> KeyedRun::execute(Request& request, std::string body, BufferShare& body_share) {
  const auto timeout = route_.upstream.timeout;
  if (!call_.reuse_connection(false)) {
    const auto connected = co_await call_.connect(timeout);
    if (!connected) {
      co_await settle();
      co_return upstream_unreachable(connected.error());
    }
  }
  begin_upstream_request(request, call_);
  if (settlement_.transactional) append_attempt_fields(call_.stream().output());
  call_.end_taking(std::exchange(body, {}));
  call_.stream().flush();
  body_share.release();

  const auto reception = co_await await_reply(&request, request.exchange.signal(), timeout);
  if (settlement_.transactional) co_return co_await conclude_transaction(request, reception);
  if (reception == Reception::not_stored) {
    auto received = std::exchange(settlement_.reply, {call_.reply().status}).body;
    co_await settle();
    co_return co_await pass_on(request, std::move(received));
  }
  if (reception != Reception::whole) co_return co_await give_up(request, reception);

  if (!co_await settle()) co_return reply_not_stored();
  if (streaming_) {
    request.exchange.end_reply();
  } else {
    begin_reply(request);
    request.exchange.end_taking(std::move(settlement_.reply.body));
  }
  co_return std::nullopt;
}

// A reply that is dropped is lost for good, so one that finds no memory waits in the upstream's connection.
http::Task<KeyedRun::Reception> KeyedRun::await_reply(Request* listener, http::Signal& signal, Duration silence) {
  const auto began = http::now();
  auto listening_since = began;
  auto progressed_at = began;
  auto reception = receive(listener);
  for (; reception == Reception::incomplete || reception == Reception::paused; reception = receive(listener)) {
    const bool paused = reception == Reception::paused;
    auto deadline = std::max(listening_since, call_.stream().active_at()) + silence;
    if (paused) deadline = progressed_at + silence + late_reply_patience;
    // Nobody waits for a late reply, so one that trickles gets no more time for that.
    if (listener == nullptr) deadline = std::min(deadline, began + silence);
    auto waiting = paused ? signal.pause(memory_poll_interval, deadline) : signal.wait(deadline);
    if (!co_await waiting) co_return Reception::incomplete;
    if (paused) {
      listening_since = http::now();
    } else {
      progressed_at = std::max(progressed_at, call_.stream().active_at());
    }
  }
  co_return reception;
}

bool KeyedRun::make_room_for_input() {
  auto& body = settlement_.reply.body;
  const auto length = call_.reply().content_length;
  const auto arrived = body.size() + call_.stream().input().size();
  const auto needed = std::min(arrived, length.value_or(arrived));
  if (needed <= body.capacity()) return true;
  // Room is made only as the reply arrives, since an upstream can stall after any promise.
  const auto longest = length.value_or(route_.idempotency.max_reply_size + (2 * http::Stream::high_water));
  const auto capacity = std::max(needed, std::min(needed * (length ? 4 : 2), longest));
  const bool is_late = reply_may_come_;
  const auto whole = length.value_or(capacity);
  if (!(is_late ? share_.grow_to(capacity, whole) : share_.grow_or_overdraw(capacity, whole))) return false;
  reserve_exactly(body, capacity);
  return true;
}

void KeyedRun::begin_reply(Request& request) {
  const auto& reply = call_.reply();
  const bool final_failure = reply.status >= 500 && settlement_.state && settlement_.state != KeyState::repeatable;
  begin_upstream_reply(request, reply, final_failure ? RetryAdvice::do_not_retry : RetryAdvice::upstreams);
}

void KeyedRun::take_head(Request* listener) {
  const auto& reply = call_.reply();
  const auto& settings = route_.idempotency;
  has_head_ = true;
  if (listener != nullptr && listener->metering != nullptr) listener->metering->take_head(reply);
  // An application may commit while it writes its reply, so a transactional one is read to its end in any case.
  settlement_.state =
      settings.transactional ? KeyState::finished : rules::state_after_reply(reply.status, settings.policy);
  settlement_.reply.status = reply.status;
  if (settlement_.state != KeyState::finished) return;
  if (reply.content_length.value_or(0) > settings.max_reply_size && !call_.reader().done()) {
    settlement_.state = KeyState::not_kept;
    return;
  }
  settlement_.reply.headers = storable_fields(reply, settings);
  streaming_ = listener != nullptr && !settings.transactional &&
               iequals(rules::media_type(reply.find("Content-Type").value), "text/event-stream");
  if (!streaming_) return;
  begin_reply(*listener);
  // With no length, the client sees the end only when the whole stream has been stored.
  listener->exchange.end_head(std::nullopt);
}

KeyedRun::Reception KeyedRun::receive(Request* listener) {
  if (!call_.read_head()) return call_.reader().fault() ? Reception::lost : Reception::incomplete;
  if (call_.reply().status == 101) return Reception::lost;
  if (!has_head_) take_head(listener);
  if (settlement_.state != KeyState::finished) return Reception::not_stored;
  if (!call_.reader().done() && !make_room_for_input()) return Reception::paused;

  // The size limit bounds what a slow client can make this hold, so the upstream is never paused for the client.
  const bool mirrored = streaming_ && listener != nullptr;
  auto& body = settlement_.reply.body;
  auto* metering = listener != nullptr ? listener->metering : nullptr;
  const auto keep = [&](std::string_view piece) {
    if (metering != nullptr) piece = metering->filter(piece);
    body += piece;
    if (mirrored) listener->exchange.write_body(piece);
  };
  for (auto piece = call_.read_body(); !piece.empty(); piece = call_.read_body()) keep(piece);
  if (call_.reader().done()) keep({});
  if (mirrored) listener->exchange.flush();
  if (body.size() > route_.idempotency.max_reply_size) {
    settlement_.state = KeyState::not_kept;
    return Reception::not_stored;
  }
  if (call_.reader().done()) return Reception::whole;
  return call_.reader().fault() ? Reception::lost : Reception::incomplete;
}

http::Task<bool> KeyedRun::settle() {
  co_await services_.ledger.commit(settlement_);
  settled_ = settlement_.ends_attempt();
  if (settled_ && !settlement_.applied && !settlement_.transactional) {
    log::warn(name_of(settlement_.attempt) +
              " was settled by someone else before its reply came; the reply was not stored");
  }
  const bool lacks_receipt =
      settlement_.transactional && settlement_.state == KeyState::unknown && !settlement_.receipt;
  if (settled_ && settlement_.applied && lacks_receipt) report_missing_receipt();
  co_return settled_;
}

http::Task<Refusal> KeyedRun::pass_on(Request& request, std::string received) {
  auto& exchange = request.exchange;
  if (!streaming_) {
    begin_reply(request);
    exchange.end_head(length_for_client(request, call_.reply()));
    exchange.write_body(received);
  }
  std::string().swap(received);
  share_.release();
  http::Relay relay(exchange, call_, route_.upstream.timeout, request.metering);
  const auto stop = co_await relay.run();
  co_return conclude(request, call_, stop);
}

// Nobody waits for a late reply, so it must not take what those who do wait need.
bool KeyedRun::has_room_to_listen_on() const {
  const auto& capacity = services_.clients.capacity();
  const auto places =
      static_cast<std::size_t>(std::max<std::int64_t>(1, capacity.requests.limit() / 4 / capacity.loops));
  return services_.awaited_late_replies < std::min(places, max_awaited_late_replies) && !share_.is_in_the_way();
}

http::Task<Refusal> KeyedRun::give_up(Request& request, Reception reception) {
  auto failure = upstream_failed(request, call_);
  const bool repeatable = route_.idempotency.policy.repeatable;
  reply_may_come_ = reception == Reception::incomplete && !repeatable && has_room_to_listen_on();
  if (reply_may_come_) ++services_.awaited_late_replies;

  // What has come so far is put aside, for the rest of a late reply to continue.
  auto received = std::exchange(settlement_.reply, {});
  const auto state_if_whole = std::exchange(settlement_.state, repeatable ? KeyState::repeatable : KeyState::unknown);
  co_await settle();
  if (reply_may_come_) {
    settlement_.reply = std::move(received);
    settlement_.state = state_if_whole;
  }
  if (repeatable) co_return std::move(failure);
  log::warn(name_of(settlement_.attempt) + " has an unknown outcome; see `semel keys list --state unknown`");
  co_return outcome_unknown();
}

http::Detached KeyedRun::finish(std::unique_ptr<KeyedRun> run, [[maybe_unused]] FairShare::Hold place) {
  auto& loop = run->services_.loop;
  http::Signal signal(loop);
  run->call_.watch(signal);

  if (run->reply_may_come_) {
    const auto reception = co_await run->await_reply(nullptr, signal, late_reply_patience);
    --run->services_.awaited_late_replies;
    auto& settlement = run->settlement_;
    if (reception == Reception::incomplete || reception == Reception::lost) {
      settlement.state = KeyState::unknown;
      settlement.reply = {};
    } else {
      if (reception == Reception::not_stored) settlement.reply = {settlement.reply.status};
      co_await run->settle();
    }
  }
  while (!run->settled_ && loop.phase() != http::Loop::Phase::aborting) {
    co_await signal.wait(http::now() + settle_retry_interval);
    co_await run->settle();
  }
  if (const auto& lost = run->settlement_; !run->settled_ && !lost.transactional && lost.reply.status != 0) {
    log::error(concat(name_of(lost.attempt), " was answered ", lost.reply.status,
                      ", but that could not be stored before the end; it will turn unknown"));
  }
}

}  // namespace semel::gateway
