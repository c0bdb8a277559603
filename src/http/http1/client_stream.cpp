#include "http/http1/client_stream.hpp"

namespace semel::http::http1 {

OutgoingRequest::OutgoingRequest(Client& client, Client::Pool& pool, Client::Link link, io::Signal& signal)
    : BasicStream(*link.connection),
      client_(client),
      pool_(pool),
      link_(std::move(link)),
      sent_before_(connection_.sent_bytes()) {
  connection_.watch(&signal);
}

OutgoingRequest::~OutgoingRequest() {
  if (is_reusable()) client_.give_back(pool_, std::move(link_));
}

bool OutgoingRequest::is_reusable() const {
  if (!is_complete() || fault() || !has_ended_body_ || !reader_.options().keep_alive) return false;
  return unsent() == 0 && readable_bytes() == 0 && !peer_closed() && !output_failed();
}

void OutgoingRequest::send_head(const RequestHead& head) {
  is_head_request_ = head.is("HEAD");
  asks_for_websocket_ = head.websocket;
  reader_.restart(is_head_request_);
  begin_head(connection_.output(), head);
  if (head.websocket) connection_.output() += websocket_headers;
  end_outgoing_head(head.has_unknown_length ? Framing::chunked : Framing::length, head.content_length);
}

bool OutgoingRequest::read_head(ServerStream* interim_to) {
  if (has_head()) return !fault() || response().status != 101;
  while (read_incoming_head()) {
    has_heard_ = true;
    if (response().status >= 200) return true;
    if (response().status == 101) {
      if (!asks_for_websocket_ || !reader_.options().websocket) {
        reader_.refuse({Fault::Kind::unsupported, "It switched protocols without being asked."});
        return false;
      }
      reader_.begin_tunnel();
      return true;
    }
    if (interim_to != nullptr) interim_to->send_interim(response());
    reader_.restart(is_head_request_);
  }
  return false;
}

bool OutgoingRequest::may_have_sent() const { return !output_failed() || connection_.sent_bytes() > sent_before_; }

bool OutgoingRequest::ended_silently() const { return !has_heard_ && peer_closed() && readable_bytes() == 0; }

}  // namespace semel::http::http1
