#pragma once

#include "http/client.hpp"
#include "http/http1/basic_stream.hpp"

namespace semel::http::http1 {

/// Once the response is whole, destroying it gives the connection back to its pool.
class OutgoingRequest final : public BasicStream<ClientStream, ResponseHead> {
 public:
  OutgoingRequest(Client& client, Client::Pool& pool, Client::Link link, io::Signal& signal);
  ~OutgoingRequest() override;
  OutgoingRequest(const OutgoingRequest&) = delete;
  OutgoingRequest& operator=(const OutgoingRequest&) = delete;

  void watch(io::Signal& signal) override { connection_.watch(&signal); }
  void send_head(const RequestHead& head) override;
  bool read_head(ServerStream* interim_to) override;
  ResponseHead& response() override { return reader_.head(); }
  bool may_have_sent() const override;
  bool ended_silently() const override;

 private:
  bool is_reusable() const;

  Client& client_;
  Client::Pool& pool_;
  Client::Link link_;
  std::uint64_t sent_before_;
  bool is_head_request_ = false;
  bool asks_for_websocket_ = false;
  bool has_heard_ = false;
};

}  // namespace semel::http::http1
