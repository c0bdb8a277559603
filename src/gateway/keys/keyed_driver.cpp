#include "gateway/keys/keyed_driver.hpp"

#include <boost/endian/conversion.hpp>

#include "base/digest.hpp"
#include "gateway/forwarding/forward.hpp"
#include "gateway/forwarding/upstream_request.hpp"
#include "gateway/keys/answers.hpp"
#include "gateway/responses/respond.hpp"

namespace semel::gateway {
namespace {

using namespace std::chrono_literals;
namespace action = rules::action;
namespace event = rules::event;
using rules::Resolution;
using rules::SettleResult;

constexpr Duration late_reply_timeout = 10min;
/// For each thread.
constexpr std::size_t max_awaited_late_replies = 1'024;
constexpr Duration memory_poll_interval = 20ms;

bool is_event_stream(const http::ResponseHead& head) {
  return iequals(rules::media_type(head.headers.get("Content-Type")), "text/event-stream");
}

}  // namespace

KeyedDriver::KeyedDriver(Request& request)
    : request_(&request),
      signal_(&request.stream.signal()),
      services_(request.services),
      plan_(request.plan),
      route_(request.route_settings()),
      machine_({route_.idempotency.policy, route_.idempotency.transactional, route_.idempotency.wait}),
      claimant_(request),
      call_(services_.client, request.route->origin, *signal_, {.timeout = route_.upstream.timeout}),
      recorder_(call_, route_.idempotency, services_.capacity(), request.caller) {}

io::Task<Refusal> KeyedDriver::run_until_answered() {
  while (request_ != nullptr) advance(co_await perform_action());
  co_return std::move(problem_);
}

io::Detached KeyedDriver::finish(std::unique_ptr<KeyedDriver> driver, [[maybe_unused]] FairShare::Hold place) {
  io::Signal signal(driver->services_.loop);
  driver->signal_ = &signal;
  driver->call_.watch(signal);
  driver->late_deadline_ = signal.now() + late_reply_timeout;
  while (!driver->has_ended()) driver->advance(co_await driver->perform_action());
}

io::Task<rules::Event> KeyedDriver::perform_action() {
  if (std::holds_alternative<action::Claim>(action_)) return claim();
  if (std::holds_alternative<action::Send>(action_)) return send();
  if (std::holds_alternative<action::Receive>(action_)) return has_head_ ? receive_body() : receive_head();
  if (const auto* asked = std::get_if<action::Pause>(&action_)) return pause(asked->until);
  if (const auto* asked = std::get_if<action::Settle>(&action_)) return settle(*asked);
  return answer(std::get<action::Answer>(action_));
}

void KeyedDriver::advance(const rules::Event& event) {
  action_ = machine_.next(event, services_.loop.now());
  const auto* end = std::get_if<action::End>(&action_);
  if (end == nullptr) return;
  if (listens_on_) --services_.awaited_late_replies;
  if (end->unsettled && !settlement_.transactional && settlement_.status != 0) {
    log::error(concat(name_of_key(), " was answered ", settlement_.status,
                      ", but that could not be stored before the end; it will turn unknown"));
  }
}

io::Task<rules::Event> KeyedDriver::claim() {
  problem_ = co_await claimant_->claim();
  if (problem_) co_return event::Refused{};
  if (const auto& found = claimant_->found()) co_return event::Found{found->state};
  static_cast<ledger::Operation&>(settlement_) = claimant_->operation();
  co_return event::Claimed{};
}

io::Task<rules::Event> KeyedDriver::send() {
  const auto connected = co_await call_.connect();
  if (!connected) co_return reply_lost(connected.error());
  auto head = head_to_send(*request_);
  if (settlement_.transactional) add_attempt_headers(head.headers);
  call_.send_taking(std::move(head), request_->body->take());
  co_return event::Sent{};
}

void KeyedDriver::add_attempt_headers(http::Headers& headers) const {
  std::array<char, 8> id{};
  boost::endian::store_big_s64(reinterpret_cast<unsigned char*>(id.data()), settlement_.attempt.id);
  const auto key = to_hex(bytes_of(settlement_.attempt.digest));
  headers.add("Semel-Attempt", key, to_hex(bytes_of(id)));
  headers.add("Semel-Key", key);
}

// Nobody waits for a late reply, so one that trickles gets no more time for that.
Time KeyedDriver::silence_ends(Time since) const {
  if (request_ == nullptr) return late_deadline_;
  return std::max(since, call_.stream().active_at()) + route_.upstream.timeout;
}

io::Task<rules::Event> KeyedDriver::receive_head() {
  const http::Call::Deadline deadline = [this, began = signal_->now()] { return silence_ends(began); };
  const auto received = co_await call_.receive_head(deadline);
  if (!received) co_return reply_lost(received.error());
  has_head_ = true;
  if (request_ != nullptr && request_->filter != nullptr) request_->filter->on_response(call_.response());
  co_return recorder_.take_head();
}

// A reply that is dropped is lost for good, so one that finds no memory waits in the upstream's connection.
io::Task<rules::Event> KeyedDriver::receive_body() {
  using Progress = Recorder::Progress;
  const bool is_late = request_ == nullptr;
  Recorder::Audience audience{.filter = is_late ? nullptr : request_->filter};
  if (!is_late && !settlement_.transactional && is_event_stream(call_.response())) {
    prepare_head();
    // With no length, the client sees the end only when the whole stream has been stored.
    auto head = call_.response();
    head.content_length.reset();
    add_gateway_headers(head, *request_);
    request_->stream.send_head(head);
    audience.client = &request_->stream;
  }

  Time listening_since = signal_->now();
  Time progressed_at = listening_since;
  while (true) {
    const auto progress = recorder_.read_body(audience, is_late);
    if (progress == Progress::whole) co_return event::BodyArrived{};
    if (progress == Progress::too_large) co_return event::BodyArrived{.too_large = true};
    const bool is_paused = progress == Progress::short_of_memory;
    const Time deadline = is_paused && !is_late ? progressed_at + route_.upstream.timeout + late_reply_timeout
                                                : silence_ends(listening_since);
    if (progress == Progress::broken || signal_->expired(deadline)) co_return reply_lost(call_.error());
    if (is_paused) {
      co_await signal_->wait(std::min(deadline, signal_->now() + memory_poll_interval));
      listening_since = signal_->now();
    } else {
      co_await signal_->wait(deadline);
      progressed_at = std::max(progressed_at, call_.stream().active_at());
    }
  }
}

rules::Event KeyedDriver::reply_lost(const Error& error) {
  if (request_ != nullptr) problem_ = upstream_problem(*request_, call_, error);
  if (error.kind == Error::Kind::failed && !has_head_) return event::NotSent{};
  if (request_ != nullptr && call_.timed_out() && has_room_to_listen_on()) {
    listens_on_ = true;
    ++services_.awaited_late_replies;
  }
  return event::ReplyLost{.may_still_come = listens_on_};
}

// Nobody waits for a late reply, so it must not take what those who do wait need.
bool KeyedDriver::has_room_to_listen_on() const {
  const auto& capacity = services_.capacity();
  const auto places =
      static_cast<std::size_t>(std::max<std::int64_t>(1, capacity.requests.limit() / 4 / capacity.loops));
  return services_.awaited_late_replies < std::min(places, max_awaited_late_replies) && !recorder_.is_in_the_way();
}

io::Task<rules::Event> KeyedDriver::pause(Time until) {
  co_await signal_->wait(until);
  co_return event::Woke{.client_left = request_ != nullptr && request_->stream.peer_closed(),
                        .stopping = services_.loop.phase() == io::Loop::Phase::aborting};
}

io::Task<rules::Event> KeyedDriver::settle(action::Settle settle) {
  const bool stores_reply = settle.resolution == Resolution::finished;
  settlement_.resolution = settle.resolution;
  settlement_.status = settle.status;
  settlement_.headers = stores_reply ? recorder_.headers() : std::string_view();
  settlement_.body = stores_reply ? recorder_.body() : std::string_view();
  co_await services_.ledger.commit(settlement_);
  const auto result = settlement_.failure ? SettleResult::failed : settlement_.result;

  if (result == SettleResult::superseded && !settlement_.transactional) {
    log::warn(name_of_key() + " was settled by someone else before its reply came; the reply was not stored");
  }
  if (result == SettleResult::applied && settlement_.transactional && settle.resolution == Resolution::unknown) {
    log::error(concat("the application answered ", call_.response().status, " and committed no receipt, so ",
                      name_of_key(), " is unknown; its transaction has to call semel.commit_attempt"));
  }
  co_return event::Settled{result};
}

io::Task<rules::Event> KeyedDriver::answer(action::Answer answer) {
  using enum action::Answer;
  auto& request = *request_;
  auto failure = std::exchange(problem_, std::nullopt);
  switch (answer) {
    case refusal:
    case upstream_unreachable:
    case upstream_failed: problem_ = std::move(failure); break;
    case replay: send_replay(request, std::move(claimant_->found()->reply)); break;
    case in_flight: problem_ = still_in_flight(); break;
    case reply_not_kept: problem_ = gateway::reply_not_kept(claimant_->found()->reply.status); break;
    case outcome_unknown: problem_ = gateway::outcome_unknown(); break;
    case reply: problem_ = co_await send_reply(); break;
    case reply_not_stored: problem_ = gateway::reply_not_stored(); break;
    case reply_lost:
      log::warn(name_of_key() + " has an unknown outcome; see `semel keys list --state unknown`");
      problem_ = gateway::outcome_unknown();
      break;
    case receipt: {
      const bool is_same_reply = has_head_ && call_.response().status == settlement_.receipt.status;
      send_receipt(request, std::move(settlement_.receipt), is_same_reply ? &call_.response().headers : nullptr);
      break;
    }
    case receipt_missing: problem_ = gateway::receipt_missing(); break;
    case fenced_off: problem_ = gateway::fenced_off(std::move(*failure)); break;
  }
  claimant_.reset();
  request_ = nullptr;
  co_return event::Answered{};
}

void KeyedDriver::prepare_head() {
  auto& head = call_.response();
  if (head.status >= 500 && machine_.reply_is_final()) forbid_retry(head.headers);
}

io::Task<Refusal> KeyedDriver::send_reply() {
  auto& request = *request_;
  auto& stream = request.stream;
  const bool has_begun = stream.status() != 0;
  auto received = recorder_.take_body();
  if (has_begun) std::string().swap(received);
  prepare_head();

  if (!call_.stream().is_complete()) {
    http::Proxy proxy(stream, call_, route_.upstream.timeout);
    auto passing = pass_response_on(request, call_, proxy, std::move(received));
    co_return co_await passing;
  }
  if (has_begun) {
    stream.end_body({});
  } else {
    add_gateway_headers(call_.response(), request);
    stream.respond(std::move(call_.response()), std::move(received));
  }
  co_return std::nullopt;
}

std::string KeyedDriver::name_of_key() const { return "key " + to_hex(bytes_of(settlement_.attempt.digest)); }

}  // namespace semel::gateway
