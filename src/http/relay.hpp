#pragma once

#include <cstdint>

#include "http/call.hpp"

namespace semel::http {

/// Sees a reply's body as it passes.
class BodyFilter {
 public:
  virtual ~BodyFilter() = default;
  /// Gives what to pass on. An empty piece marks the end of a whole body.
  virtual std::string_view filter(std::string_view piece) = 0;
};

/// Moves a request's body up and its reply's body down, both at once and each no faster than its receiver takes it.
class Relay {
 public:
  enum class Stop : std::uint8_t {
    /// The reply's head has arrived. Write the client's, and run again for the body.
    at_head,
    done,
    client_left,
    /// The client's body is malformed.
    client_fault,
    client_silent,
    upstream_failed,
    upstream_silent,
  };

  Relay(Exchange& exchange, Call& call, Duration upstream_timeout, BodyFilter* filter)
      : exchange_(exchange),
        call_(call),
        filter_(filter),
        upstream_timeout_(upstream_timeout),
        ended_before_reply_(exchange.client().stream.ended()) {}

  Task<Stop> run();

  /// After a 101, copies bytes both ways until either side closes or both are silent for the upstream's time-out.
  Task<> tunnel();

 private:
  void move_request_body();
  void move_reply_body();
  /// Until when to wait, and whose fault it is if nothing happens by then.
  std::pair<Instant, Stop> patience(Instant since) const;

  Exchange& exchange_;
  Call& call_;
  BodyFilter* filter_;
  Duration upstream_timeout_;
  bool ended_before_reply_;
};

}  // namespace semel::http
