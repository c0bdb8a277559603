#include "http/call.hpp"

namespace semel::http {

io::Task<Result<>> Call::connect() {
  // In a loop that is aborting, nothing would wait for the response, so the request must not leave.
  const bool is_aborting = signal_->loop().phase() == io::Loop::Phase::aborting;
  const bool is_second_try = std::exchange(is_on_pooled_connection_, false);
  stream_ = is_aborting || is_second_try ? nullptr : client_.reuse(origin_, *signal_, options_.idempotent);
  if (stream_) {
    is_on_pooled_connection_ = true;
    co_return Result<>();
  }
  auto made = co_await client_.connect(origin_, *signal_, options_.timeout);
  if (!made) co_return made.error();
  stream_ = std::move(*made);
  co_return Result<>();
}

void Call::send_head(RequestHead head) {
  assert_that(!options_.idempotent || !head.has_body(), "a request that may go again has kept its body");
  head_ = std::move(head);
  if (head_.has_body()) {
    stream_->send_head(head_);
  } else {
    write_request();
  }
}

void Call::send(RequestHead head, std::string_view body) {
  head_ = std::move(head);
  head_.content_length = body.size();
  head_.has_unknown_length = false;
  body_ = body;
  write_request();
}

void Call::send_taking(RequestHead head, std::string body) {
  assert_that(!options_.idempotent, "a request that may go again has kept its body");
  head.content_length = body.size();
  head.has_unknown_length = false;
  stream_->send_head(head);
  stream_->end_body_taking(std::move(body));
  stream_->flush();
}

void Call::write_request() {
  stream_->send_head(head_);
  stream_->write_body(body_);
  stream_->end_body({});
  stream_->flush();
}

io::Task<Result<>> Call::receive_head(const Deadline& deadline, ServerStream* interim_to) {
  while (true) {
    const Time until = deadline();
    if (stream_->read_head(interim_to)) co_return Result<>();
    if (options_.idempotent && is_on_pooled_connection_ && stream_->ended_silently()) {
      const auto kind = error().kind;
      const auto connected = co_await connect();
      if (!connected) co_return Error{connected.error().message, kind};
      write_request();
    } else if (stream_->fault() || signal_->expired(until)) {
      co_return error();
    } else {
      co_await signal_->wait(until);
    }
  }
}

Error Call::error() const {
  const auto kind = stream_->may_have_sent() ? Error::Kind::outcome_unknown : Error::Kind::failed;
  const auto& fault = stream_->fault();
  return {fault ? concat("no valid reply: ", fault->detail) : "no reply in time", kind};
}

void Call::watch(io::Signal& signal) {
  signal_ = &signal;
  if (stream_) stream_->watch(signal);
}

io::Task<Result<std::string>> fetch(Client& client, io::Signal& signal, const Origin& origin, const Url& url,
                                    std::size_t max_bytes, Duration timeout) {
  const Time deadline = signal.now() + timeout;
  Call call(client, origin, signal, {.timeout = timeout, .idempotent = true});
  const auto connected = co_await call.connect();
  if (!connected) co_return connected.error();
  RequestHead head{"GET", url.request_target(), url.authority};
  head.headers.add("User-Agent", "semel");
  call.send_head(std::move(head));
  const Call::Deadline until = [deadline] { return deadline; };
  const auto received = co_await call.receive_head(until);
  if (!received) co_return received.error();
  if (call.response().status != 200) co_return Error{concat("it answered ", call.response().status)};

  auto& stream = call.stream();
  std::string body;
  while (true) {
    for (auto piece = stream.read_body(); !piece.empty(); piece = stream.read_body()) body += piece;
    if (body.size() > max_bytes) co_return Error{concat("its reply is larger than ", max_bytes, " bytes")};
    if (stream.is_complete()) co_return std::move(body);
    if (stream.fault() || signal.expired(deadline)) co_return call.error();
    co_await signal.wait(deadline);
  }
}

}  // namespace semel::http
