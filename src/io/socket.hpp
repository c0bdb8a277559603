#pragma once

#include <cstddef>
#include <span>
#include <string_view>
#include <system_error>

namespace semel::io {

/// What a read or a write did. A read of no bytes with no error is the end of the input.
struct Transfer {
  std::size_t bytes = 0;
  std::error_code error;
};

inline std::error_code would_block() { return {EAGAIN, std::system_category()}; }

/// Is told when a socket may have become readable or writable. It only takes note, and acts in the loop's next turn.
class Watcher {
 public:
  virtual ~Watcher() = default;
  virtual void on_ready() = 0;
};

/// One end of a TCP connection, or of TLS over one. No call waits: what cannot be done now gives `would_block`, and the
/// watcher hears when it can. Destroying it closes the connection.
class Socket {
 public:
  virtual ~Socket() = default;

  /// Goes on with connecting, and with any handshake. The other calls are for after it has succeeded.
  virtual std::error_code establish() = 0;

  /// False if a read is known to give `would_block`.
  virtual bool may_read() const = 0;
  virtual Transfer read(std::span<char> into) = 0;
  /// Asks the kernel whether nothing has come, neither bytes nor the end. The watcher may not have heard yet.
  virtual bool is_quiet() = 0;

  /// Writes one piece after the other. If it takes less than all, the rest would block.
  virtual Transfer write(std::string_view first, std::string_view second) = 0;
  /// Bytes that `write` has taken and the kernel has not. Another write sends them, even an empty one.
  virtual std::size_t held_back() const { return 0; }

  /// Whether `splice_to` can be used, from this socket or to it.
  virtual bool can_splice() const { return false; }
  struct Spliced {
    Transfer read;
    /// The bytes that were read and not written are at the start of `spill`.
    Transfer written;
  };
  /// Moves up to `spill.size()` bytes of input to another socket, without copying them into this process.
  virtual Spliced splice_to(Socket& /*to*/, std::span<char> /*spill*/) { return {{0, would_block()}}; }

  /// What is written from now on is the last, so the end may leave in the same packet.
  virtual void expect_end() = 0;
  /// Tells the peer that no more will come.
  virtual void end_output() = 0;
  /// Makes the close a reset, so that the peer cannot take what it got for the whole.
  virtual void reset_on_close() = 0;
};

}  // namespace semel::io
