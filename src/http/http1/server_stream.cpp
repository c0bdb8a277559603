#include "http/http1/server_stream.hpp"

namespace semel::http::http1 {
namespace {

/// An unwanted body up to this size is read and dropped, so that the connection can be used again.
constexpr std::uint64_t max_skipped_body_bytes = 65'536;

}  // namespace

IncomingRequest::IncomingRequest(Downstream& downstream) : BasicStream(downstream.connection), downstream_(downstream) {
  downstream.stream = this;
}

std::string_view IncomingRequest::read_body() {
  const bool is_first_call = !std::exchange(has_invited_body_, true);
  if (is_first_call && reader_.options().expects_continue && !is_complete() && status_ == 0) {
    connection_.output() += "HTTP/1.1 100 Continue\r\n\r\n";
    flush();
  }
  return BasicStream::read_body();
}

void IncomingRequest::send_interim(const ResponseHead& head) {
  if (!reader_.options().is_http_1_1 || head.status == 100 || !is_writable()) return;
  begin_head(connection_.output(), head);
  end_head(connection_.output(), Framing::no_body, std::nullopt);
  flush();
}

void IncomingRequest::send_head(const ResponseHead& head) {
  assert_that(status_ == 0, "a request gets one response");
  status_ = head.status;
  const auto framing = framing_for(head);
  keep_alive_ = keep_alive_ && can_keep_alive(framing);

  auto& out = connection_.output();
  begin_head(out, head);
  if (status_ == 101) {
    out += websocket_headers;
    reader_.begin_tunnel();
  } else if (!keep_alive_) {
    out += "Connection: close\r\n";
  } else if (!reader_.options().is_http_1_1) {
    out += "Connection: keep-alive\r\n";
  }
  const bool has_length = status_ != 101 && status_ != 204;
  end_outgoing_head(framing, has_length ? head.content_length : std::nullopt);
}

Framing IncomingRequest::framing_for(const ResponseHead& head) const {
  if (head.status == 101) return Framing::until_close;
  if (head.status == 204 || head.status == 304 || request().is("HEAD")) return Framing::no_body;
  if (head.content_length) return Framing::length;
  return reader_.options().is_http_1_1 ? Framing::chunked : Framing::until_close;
}

bool IncomingRequest::can_keep_alive(Framing framing) const {
  if (!has_head() || !reader_.options().keep_alive || framing == Framing::until_close) return false;
  if (downstream_.peer.evicted || signal().loop().phase() != io::Loop::Phase::serving) return false;
  return is_complete() || can_skip_body();
}

bool IncomingRequest::can_skip_body() const {
  // A client that was never told to go on may or may not send its body.
  if (fault() || (reader_.options().expects_continue && !has_invited_body_)) return false;
  return request().content_length.value_or(UINT64_MAX) <= max_skipped_body_bytes;
}

}  // namespace semel::http::http1
