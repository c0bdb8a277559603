#include "http/call.hpp"

namespace semel::http {

Call::~Call() {
  if (!connection_.stream || !reader_.done() || !request_ended_) return;
  const bool clean = stream().unsent() == 0 && stream().input().empty() && !stream().ended() && !stream().broken();
  if (clean && reply().keep_alive && reply().status != 101) upstreams_.give_back(pool_, std::move(connection_));
}

bool Call::reuse_connection(bool repeatable) {
  // Nothing would wait for the reply, so the request must not leave.
  if (signal_->loop().phase() == Loop::Phase::aborting) return false;
  auto idle = upstreams_.take_idle(pool_, repeatable);
  if (!idle) return false;
  connection_ = std::move(*idle);
  stream().watch(signal_);
  return true;
}

Task<Result<>> Call::connect(Duration timeout) {
  auto made = co_await upstreams_.connect(origin_, *signal_, timeout);
  if (!made) co_return made.error();
  connection_ = std::move(*made);
  co_return Result<>();
}

void Call::watch(Signal& signal) {
  signal_ = &signal;
  if (connection_.stream) stream().watch(signal_);
}

std::string& Call::begin_request(std::string_view method) {
  expect_ = method == "HEAD" ? Reader::Expect::reply_to_head : Reader::Expect::reply;
  reader_.start(expect_);
  request_ended_ = false;
  auto& out = stream().output();
  append(out, method, " ");
  return out;
}

void Call::end_head(bool chunked, std::optional<std::uint64_t> length) {
  writer_.end_head(stream().output(), chunked ? BodyWriter::Framing::chunked : BodyWriter::Framing::length, length);
}

void Call::end_request() {
  if (!std::exchange(request_ended_, true)) writer_.end(stream().output());
}

void Call::end_with(std::string_view body) {
  end_head(false, body.size());
  write_body(body);
  end_request();
}

void Call::end_taking(std::string body) {
  end_head(false, body.size());
  writer_.take(stream(), std::move(body), true);
  end_request();
}

bool Call::read_head(Exchange* client) {
  while (reader_.read_head(stream())) {
    heard_ = true;
    if (reply().status >= 200 || reply().status == 101) return true;
    if (client != nullptr) client->send_interim(reply());
    reader_.start(expect_);
  }
  return false;
}

Task<Result<std::string>> fetch(Upstreams& upstreams, Signal& signal, const Origin& origin, std::string_view host,
                                std::string_view target, std::size_t max_bytes, Duration timeout) {
  const Instant deadline = now() + timeout;
  Call call(upstreams, origin, signal);
  const auto connected = co_await call.connect(timeout);
  if (!connected) co_return connected.error();
  append(call.begin_request("GET"), target, " HTTP/1.1\r\nHost: ", host, "\r\nUser-Agent: semel\r\n");
  call.end_head(false, std::nullopt);
  call.end_request();
  call.stream().flush();

  std::string body;
  while (true) {
    if (call.read_head()) {
      if (call.reply().status != 200) co_return Error{concat("it answered ", call.reply().status)};
      for (auto piece = call.read_body(); !piece.empty(); piece = call.read_body()) body += piece;
      if (body.size() > max_bytes) co_return Error{concat("its reply is larger than ", max_bytes, " bytes")};
      if (call.reader().done()) co_return std::move(body);
    }
    if (const auto& fault = call.reader().fault()) co_return Error{std::string(fault->detail)};
    if (!co_await signal.wait(deadline)) co_return Error{"it did not answer in time"};
  }
}

}  // namespace semel::http
