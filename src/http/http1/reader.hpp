#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "http/stream.hpp"

namespace semel::http::http1 {

/// What a head says of its connection.
struct ConnectionOptions {
  bool is_http_1_1 = true;
  bool keep_alive = false;
  bool expects_continue = false;
  /// It asks for an upgrade to WebSocket, or agrees to one.
  bool websocket = false;
};

/// Reads one message from the bytes that it is given, and does no I/O. It refuses all framing that two parsers could
/// read in two ways. `Head` is RequestHead or ResponseHead.
template <class Head>
class Reader {
 public:
  Reader();
  ~Reader();

  /// Forgets the last message. The response to a HEAD request has no body, whatever its head says.
  void restart(bool answers_head_request);

  // These two remove what they have used from the start of `input`.

  /// False while the head is incomplete, and after a fault.
  bool read_head(std::string_view& input);
  /// The next piece of the body, which is part of the input. It is empty if there is none now. Trailers are dropped.
  std::string_view read_body(std::string_view& input);
  /// For when the input has ended and those two can use no more of it. `cleanly` is false after an error.
  void read_end(bool cleanly);

  /// From now on, all input is body.
  void begin_tunnel();
  /// How much more input is known to be nothing but body.
  std::uint64_t plain_bytes_left() const { return bytes_left_; }
  /// For fewer than those, which the caller has moved by itself.
  void skip(std::uint64_t bytes) { bytes_left_ -= bytes; }
  void refuse(Fault fault) { fault_ = fault; }

  Head& head() { return head_; }
  const Head& head() const { return head_; }
  const ConnectionOptions& options() const { return options_; }
  bool has_head() const { return state_ != State::head; }
  bool is_complete() const { return state_ == State::complete; }
  const std::optional<Fault>& fault() const { return fault_; }

 private:
  class Parser;
  enum class State : std::uint8_t { head, counted_body, chunked_body, body_until_close, complete };

  void parse_head(std::string_view text, bool is_whole);
  std::string_view read_chunk(std::string_view& input);

  Head head_;
  ConnectionOptions options_;
  std::unique_ptr<Parser> parser_;
  std::optional<Fault> fault_;
  State state_ = State::head;
  bool answers_head_request_ = false;
  std::uint64_t bytes_left_ = 0;
  /// How much input is known to hold no end of the head.
  std::size_t scanned_ = 0;
  /// How much was parsed at the last try.
  std::size_t tried_ = 0;
};

}  // namespace semel::http::http1
