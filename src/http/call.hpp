#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "http/client.hpp"

namespace semel::http {

/// One request to another server: `connect`, then a `send`, then `receive_head`, and then the stream has the body.
///
/// An error of the kind `failed` means that the server has certainly got nothing of the request. Every other error is
/// of the kind `outcome_unknown`.
class Call {
 public:
  struct Options {
    /// For making a connection.
    Duration timeout{};
    /// The request may go again, if a pooled connection turns out to have been closed.
    bool idempotent = false;
  };

  Call(Client& client, const Origin& origin, io::Signal& signal, Options options)
      : client_(client), origin_(origin), signal_(&signal), options_(options) {}

  /// Takes a connection from the pool, or makes one.
  io::Task<Result<>> connect();

  /// The caller then writes the body to the stream. A call that is idempotent must have none.
  void send_head(RequestHead head);
  /// The body has to outlive the call.
  void send(RequestHead head, std::string_view body);
  /// For a call that is not idempotent, and a body that the caller needs no more.
  void send_taking(RequestHead head, std::string body);

  /// Gives the time until which to wait. It is asked before each wait, and may move a body meanwhile.
  using Deadline = std::function<Time()>;
  /// Waits for the final response's head. The 1xx responses before it go to `interim_to`, unless that is null. After a
  /// time-out it may be called again.
  io::Task<Result<>> receive_head(const Deadline& deadline, ServerStream* interim_to = nullptr);

  /// After `connect` has succeeded.
  ClientStream& stream() const { return *stream_; }
  ResponseHead& response() const { return stream_->response(); }
  /// For a response that is not whole: its fault, or else a time-out.
  Error error() const;
  bool timed_out() const { return stream_ && !stream_->fault(); }

  /// Hands the call to another coroutine.
  void watch(io::Signal& signal);

 private:
  void write_request();

  Client& client_;
  const Origin& origin_;
  io::Signal* signal_;
  Options options_;
  std::unique_ptr<ClientStream> stream_;
  RequestHead head_;
  std::string_view body_;
  bool is_on_pooled_connection_ = false;
};

/// The body of a 200 response to a GET, of at most `max_bytes`.
io::Task<Result<std::string>> fetch(Client& client, io::Signal& signal, const Origin& origin, const Url& url,
                                    std::size_t max_bytes, Duration timeout);

}  // namespace semel::http
