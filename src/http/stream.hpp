#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/fair_share.hpp"
#include "http/head.hpp"
#include "io/connection.hpp"

namespace semel::http {

/// Why an incoming message cannot be taken.
struct Fault {
  enum class Kind : std::uint8_t {
    malformed,
    head_too_large,
    unsupported,
    timed_out,
    /// There was no room for it, or no more time.
    overloaded,
    /// The peer stopped before the message's end.
    truncated,
  };
  Kind kind;
  std::string_view detail;
};

/// For a client's message whose deadline has expired. If that is because the loop is aborting, the client is not to
/// blame.
inline Fault late_fault(const io::Signal& signal, std::string_view detail) {
  if (signal.loop().phase() != io::Loop::Phase::aborting) return {Fault::Kind::timed_out, detail};
  return {Fault::Kind::overloaded, "The gateway is stopping, and cannot wait for the rest of the request. Try again."};
}

/// One request and its response, seen from either end: one message comes in and the other goes out. This is all that
/// code outside this folder knows of a connection. No call waits; a Signal is notified whenever anything changes.
///
/// After a 101, each body is the rest of what that side sends.
class Stream {
 public:
  /// A writer pauses at this much unsent output.
  static constexpr std::size_t high_water = io::Connection::high_water;

  virtual ~Stream() = default;

  // The incoming message.

  virtual bool has_head() const = 0;
  /// The next piece of the body, good until the coroutine waits. It is empty if there is none now.
  virtual std::string_view read_body() = 0;
  /// At least what `read_body` would give now, in all its pieces.
  virtual std::size_t readable_bytes() const = 0;
  /// Whether all of it has been read.
  virtual bool is_complete() const = 0;
  virtual const std::optional<Fault>& fault() const = 0;
  /// The peer will send nothing more. A client that does this before its response has nearly always left.
  virtual bool peer_closed() const = 0;

  // The outgoing message, after its head.

  /// A large piece may leave at once, and the rest leaves on `flush`.
  virtual void write_body(std::string_view piece) = 0;
  /// With the last piece, if there is one. That never leaves before `flush`.
  virtual void end_body(std::string_view last_piece) = 0;
  /// The same for a piece that the caller needs no more, which saves copying a large one.
  virtual void end_body_taking(std::string last_piece) = 0;
  /// Sends what has been written, at the latest at the end of the loop's turn.
  virtual void flush() = 0;
  /// For a caller that is going to wait until nothing is unsent.
  virtual void flush_now() = 0;
  virtual std::size_t unsent() const = 0;
  bool is_writable() const { return unsent() < high_water; }
  /// Whether output is waiting for the peer to take it.
  virtual bool is_blocked() const = 0;
  /// Nothing more will reach the peer.
  virtual bool output_failed() const = 0;
  /// Breaks the message off, in a way that the peer cannot take for its end.
  virtual void reset() = 0;

  /// When bytes last came in or went out.
  virtual Time active_at() const = 0;

  /// In place of `read_body` and `write_body`, moves some of a long body to the other stream inside the kernel. It is
  /// false if that cannot be done now, and then those two are to be used.
  virtual bool splice_body_to(Stream& /*to*/) { return false; }
  /// For the other end of that: the connection that takes the body's bytes as they are, if there is one.
  virtual io::Connection* splice_sink() { return nullptr; }
  virtual void note_spliced(std::size_t /*bytes*/) {}
};

/// The client at the other end of a connection.
struct Peer {
  Address address;
  std::string address_text;
  bool secure = false;
  /// How long it may stay silent while it is being read from or written to.
  Duration timeout{};
  /// Its connection is being closed to make room, and its input has been ended.
  bool evicted = false;

  // A handler sets these two, which help to choose a connection to close when there is too little room.

  /// Of its latest request, or else of its address.
  CallerHash caller = 0;
  /// Of a body that is being read into memory.
  std::size_t held_body_bytes = 0;
};

/// A request from a client, and the response to it. What has not been flushed leaves when the handler returns.
class ServerStream : public Stream {
 public:
  virtual const RequestHead& request() const = 0;
  virtual Peer& peer() const = 0;
  virtual io::Signal& signal() const = 0;

  /// Passes on a 1xx response, if the client can take one.
  virtual void send_interim(const ResponseHead& head) = 0;
  virtual void send_head(const ResponseHead& head) = 0;
  /// Sends a whole response, whose length it fills in.
  void respond(ResponseHead head, std::string body) {
    if (head.status != 304) head.content_length = body.size();
    send_head(head);
    end_body_taking(std::move(body));
  }

  /// 0 until a response has begun.
  virtual int status() const = 0;
  virtual std::uint64_t body_bytes() const = 0;
  virtual bool has_responded() const = 0;
  /// The connection takes no other request after this one.
  virtual void close_after() = 0;
};

/// A request to a server, and its response. See Call.
class ClientStream : public Stream {
 public:
  /// Notifies another coroutine from now on.
  virtual void watch(io::Signal& signal) = 0;

  virtual void send_head(const RequestHead& head) = 0;
  /// Whether the final response's head is there. The 1xx responses before it go to `interim_to`, unless that is null.
  virtual bool read_head(ServerStream* interim_to) = 0;
  virtual ResponseHead& response() = 0;

  /// False only if the server has certainly got nothing of the request, and never will.
  virtual bool may_have_sent() const = 0;
  /// The connection ended without a byte of response.
  virtual bool ended_silently() const = 0;
};

}  // namespace semel::http
