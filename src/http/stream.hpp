#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "base/address.hpp"
#include "base/tls.hpp"
#include "http/loop.hpp"

namespace semel::http {

/// A TCP or TLS connection that reads and writes in the background, and notifies a Signal whenever anything changes.
/// No call waits. Destroying it closes the connection.
class Stream {
 public:
  /// Reading pauses while this much input is unconsumed, and a writer should pause at as much unsent output.
  static constexpr std::size_t high_water = std::size_t{128} << 10;

  /// Takes over an accepted socket.
  static Stream accept(Loop& loop, int socket, bool v6, const TlsContext* tls);
  static Stream connect(Loop& loop, const Address& address, std::uint16_t port, const TlsContext* tls,
                        const std::string& server_name);

  Stream() = default;
  Stream(Stream&&) noexcept = default;
  Stream& operator=(Stream&& other) noexcept {
    close();
    state_ = std::move(other.state_);
    return *this;
  }
  ~Stream() { close(); }
  explicit operator bool() const { return state_ != nullptr; }

  void watch(Signal* signal) { state_->signal = signal; }

  /// Connected, and through any handshake.
  bool established() const { return state_->established; }
  /// No more input will come.
  bool ended() const { return state_->ended; }
  /// No more output will leave.
  bool broken() const { return state_->broken; }
  /// The input ended in an error, so some of it may be missing.
  bool cut() const { return state_->cut; }
  const std::string& failure() const { return state_->failure; }
  /// When bytes last came in or went out.
  Instant active_at() const { return state_->active_at; }

  /// When it last got through a fair amount of bytes, or had no more to send or no room to read. A trickle does not
  /// count.
  Instant progress_at() const { return state_->progress_at; }
  /// For a connection that has been idle and is used again: its silence is timed from `at`.
  void restart_clock(Instant at) { state_->active_at = at; }
  /// What its buffers take, if that is more than any connection's.
  std::size_t buffer_bytes() const { return state_->buffer_bytes; }

  /// Good until the coroutine next waits, even past `consume`.
  std::string_view input() const { return state_->input; }
  void consume(std::size_t count);
  /// The input that is there is of no use without more. While memory is short, it reads ahead only then.
  void need_more();

  /// To append to. It is sent when flushed.
  std::string& output() { return state_->output; }
  /// At the end of the loop's turn.
  void flush();
  /// For a caller that is going to wait until nothing is unsent. `more` follows the output, and is copied only as far
  /// as the kernel does not take it.
  void flush_now(std::string_view more = {});
  /// Adds to the output with no copy, after sending what was there. That is worth it from this size.
  static constexpr std::size_t min_taken_over_bytes = high_water * 2;
  void take_output(std::string bytes);
  /// Whether the kernel has yet to take output that it was offered.
  bool is_blocked() const { return state_->sending.size() > state_->sent; }
  std::size_t unsent() const { return state_->output.size() + state_->sending.size() - state_->sent; }

  /// Asks the kernel whether the peer has closed, which the loop may not have heard yet.
  bool still_open();
  /// Gives back buffers that have grown, before the connection idles.
  void shrink();
  void shrink_output();
  /// Tells the peer that no more output will come. Call it with nothing unsent.
  void end_output();
  /// Acts as if the peer had stopped sending.
  void end_input() { state_->ended = true; }
  /// Breaks the stream and makes `close` reset the connection, so that the peer cannot take what it got for the whole.
  void abandon();
  void close();

 private:
  struct State {
    Signal* signal = nullptr;
    std::string_view input;
    std::string output;
    std::string sending;
    std::size_t sent = 0;
    Instant active_at = now();
    Instant progress_at = active_at;
    std::size_t buffer_bytes = 0;
    std::string failure;
    bool established = false;
    bool ended = false;
    bool broken = false;
    bool cut = false;
  };
  class Driver;

  explicit Stream(std::shared_ptr<State> state) : state_(std::move(state)) {}
  Driver& driver();

  std::shared_ptr<State> state_;
};

}  // namespace semel::http
