#include "http/exchange.hpp"

namespace semel::http {
namespace {

/// An unwanted body up to this size is read and dropped, so that the connection can be used again.
constexpr std::uint64_t max_skipped_body_bytes = 65'536;

constexpr Duration last_words_time = std::chrono::milliseconds{10};

}  // namespace

Task<> Client::send_rest() {
  stream.flush_now();
  const Instant began = now();
  while (stream.unsent() > 0 && !stream.broken()) {
    // An evicted client gets only what the kernel takes at once.
    if (!co_await signal.wait(evicted ? began + last_words_time : std::max(began, stream.active_at()) + timeout))
      stream.abandon();
  }
}

std::string_view Exchange::read_body() {
  auto& stream = client_.stream;
  if (!std::exchange(body_invited_, true) && request().expects_continue && !reader_.done() && status_ == 0) {
    stream.output() += "HTTP/1.1 100 Continue\r\n\r\n";
    stream.flush();
  }
  return reader_.read_body(stream);
}

void Exchange::send_interim(const Head& reply) {
  if (!request().http_1_1 || reply.status == 100 || client_.stream.unsent() >= Stream::high_water) return;
  auto& out = client_.stream.output();
  append(out, "HTTP/1.1 ", reply.status, " ", reply.reason, "\r\n");
  for (const auto& [name, value] : reply.fields) append_field(out, name, value);
  out += "\r\n";
  flush();
}

std::string& Exchange::begin_reply(int status, std::string_view reason) {
  status_ = status;
  auto& out = client_.stream.output();
  append(out, "HTTP/1.1 ", status, " ", reason, "\r\n");
  return out;
}

bool Exchange::can_skip_body() const {
  // A client that was never told to go on may or may not send its body.
  if (reader_.fault() || (request().expects_continue && !body_invited_)) return false;
  return request().content_length.value_or(UINT64_MAX) <= max_skipped_body_bytes;
}

void Exchange::end_head(std::optional<std::uint64_t> length) {
  using Framing = BodyWriter::Framing;
  auto& out = client_.stream.output();
  const auto& head = request();
  auto framing = Framing::length;
  if (status_ == 101 || status_ == 204) length.reset();
  if (status_ == 101 || status_ == 204 || status_ == 304 || head.method == "HEAD") {
    framing = Framing::no_body;
  } else if (!length) {
    framing = head.http_1_1 ? Framing::chunked : Framing::until_close;
  }

  keep_alive_ = keep_alive_ && reader_.has_head() && head.keep_alive && status_ != 101 && !client_.evicted &&
                framing != Framing::until_close && (reader_.done() || can_skip_body()) &&
                client_.signal.loop().phase() == Loop::Phase::serving;
  if (status_ == 101) {
    out += "Connection: Upgrade\r\nUpgrade: websocket\r\n";
  } else if (!keep_alive_) {
    out += "Connection: close\r\n";
  } else if (!head.http_1_1) {
    out += "Connection: keep-alive\r\n";
  }
  writer_.end_head(out, framing, length);
}

void Exchange::write_body(std::string_view piece, bool more_follows) {
  body_bytes_ += piece.size();
  writer_.write(client_.stream, piece, more_follows);
}

void Exchange::end_reply() {
  writer_.end(client_.stream.output());
  replied_ = true;
}

void Exchange::end_with(std::string_view body) {
  end_head(status_ == 304 ? std::nullopt : std::optional(body.size()));
  write_body(body);
  end_reply();
}

void Exchange::end_taking(std::string body) {
  end_head(status_ == 304 ? std::nullopt : std::optional(body.size()));
  body_bytes_ += body.size();
  writer_.take(client_.stream, std::move(body), false);
  end_reply();
}

}  // namespace semel::http
