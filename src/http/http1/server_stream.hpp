#pragma once

#include "http/downstream.hpp"
#include "http/http1/basic_stream.hpp"

namespace semel::http::http1 {

class IncomingRequest final : public BasicStream<ServerStream, RequestHead> {
 public:
  explicit IncomingRequest(Downstream& downstream);
  ~IncomingRequest() override { downstream_.stream = nullptr; }
  IncomingRequest(const IncomingRequest&) = delete;
  IncomingRequest& operator=(const IncomingRequest&) = delete;

  bool read_head() { return read_incoming_head(); }
  /// The first call tells a client that waits for 100 Continue to go on.
  std::string_view read_body() override;

  const RequestHead& request() const override { return reader_.head(); }
  Peer& peer() const override { return downstream_.peer; }
  io::Signal& signal() const override { return downstream_.signal; }

  void send_interim(const ResponseHead& head) override;
  void send_head(const ResponseHead& head) override;

  int status() const override { return status_; }
  std::uint64_t body_bytes() const override { return written_body_bytes_; }
  bool has_responded() const override { return has_ended_body_; }
  void close_after() override { keep_alive_ = false; }

  bool keeps_alive() const { return keep_alive_ && has_responded(); }
  bool ends_by_closing() const { return framing_ == Framing::until_close; }
  /// The client has said that it will send no other request.
  bool is_clients_last() const { return is_complete() && !reader_.options().keep_alive; }

 private:
  Framing framing_for(const ResponseHead& head) const;
  bool can_keep_alive(Framing framing) const;
  bool can_skip_body() const;

  Downstream& downstream_;
  int status_ = 0;
  bool has_invited_body_ = false;
  bool keep_alive_ = true;
};

}  // namespace semel::http::http1
