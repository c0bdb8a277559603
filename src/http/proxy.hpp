#pragma once

#include <cstdint>

#include "http/call.hpp"

namespace semel::http {

/// Sees a response's body as it passes.
class BodyFilter {
 public:
  virtual ~BodyFilter() = default;
  /// Gives what to pass on. An empty piece marks the end of a whole body.
  virtual std::string_view filter(std::string_view piece) = 0;
};

/// Moves a request's body up and its response's body down, both at once and each no faster than its receiver takes it.
class Proxy {
 public:
  enum class Outcome : std::uint8_t {
    done,
    client_left,
    /// The client's stream has the fault.
    client_fault,
    client_timed_out,
    /// See `upstream_error`.
    upstream_failed,
  };

  /// The call has sent its head.
  Proxy(ServerStream& client, Call& call, Duration upstream_timeout)
      : client_(client), call_(call), upstream_timeout_(upstream_timeout), closed_early_(client.peer_closed()) {}

  io::Task<Outcome> await_response_head();

  struct BodyOptions {
    BodyFilter* filter = nullptr;
    /// The last bytes are to leave only when the handler has returned, and so has freed whatever the request held.
    bool holds_back_end = false;
  };
  /// After the client has been sent its head. It ends the client's response if the upstream's is whole.
  io::Task<Outcome> move_response_body(BodyOptions options);
  /// In place of that after a 101. It copies both ways until either side closes or both are silent for the time-out.
  io::Task<> tunnel();

  const Error& upstream_error() const { return upstream_error_; }

 private:
  /// Until when to wait, and what to report if nothing has happened by then.
  struct Timeout {
    Time at;
    Outcome outcome;
  };

  void move_request_body();
  void move_response_pieces(const BodyOptions& options);
  Timeout next_timeout(Time since) const;

  ServerStream& client_;
  Call& call_;
  Duration upstream_timeout_;
  Error upstream_error_;
  /// The client had stopped sending before its response began.
  bool closed_early_;
};

}  // namespace semel::http
