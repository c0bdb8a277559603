#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "base/tls.hpp"
#include "io/loop.hpp"

namespace semel::io {

using ReadyHook = boost::intrusive::list_base_hook<AutoUnlink, boost::intrusive::tag<struct ReadyTag>>;
using FlushHook = boost::intrusive::list_base_hook<AutoUnlink, boost::intrusive::tag<struct FlushTag>>;

/// A TCP or TLS connection that reads and writes in the background, and notifies a Signal whenever anything changes.
/// No call waits. Destroying it closes the connection.
class Connection final : Watcher, public ReadyHook, public FlushHook {
 public:
  /// Reading pauses while this much input is unconsumed, and a writer should pause at as much unsent output.
  static constexpr std::size_t high_water = std::size_t{128} << 10;

  Connection(Loop& loop, const Accepted& accepted, const TlsContext* tls);
  Connection(Loop& loop, const Address& address, std::uint16_t port, const TlsContext* tls,
             const std::string& server_name);
  ~Connection() override;
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;

  void watch(Signal* signal) { signal_ = signal; }

  /// Connected, and through any handshake.
  bool established() const { return established_; }
  /// No more input will come.
  bool input_ended() const { return input_ended_; }
  /// The input ended in an error, so some of it may be missing.
  bool input_failed() const { return input_failed_; }
  /// No more output will leave.
  bool output_failed() const { return output_failed_; }
  /// The first error of either direction.
  std::error_code error() const { return error_; }
  /// Asks the kernel whether nothing has come, not even the peer's close, which the loop may not have heard yet.
  bool is_quiet() { return socket_->is_quiet(); }

  /// When bytes last came in or went out, or reading was resumed.
  Time active_at() const { return active_at_; }
  /// For a connection that has been idle and is used again: its silence is timed from `at`.
  void restart_clock(Time at) { active_at_ = at; }
  /// When it last got through a fair amount of bytes, or had no more to send or no room to read. A trickle does not
  /// count.
  Time progress_at() const { return progress_at_; }
  /// What its buffers take, if that is more than any connection's.
  std::size_t buffer_bytes() const { return buffer_bytes_; }

  /// Good until the coroutine next waits, even past `consume`.
  std::string_view input() const { return input_; }
  void consume(std::size_t count);
  /// The input that is there is of no use without more. While memory is short, it reads ahead only then.
  void need_more();
  /// Acts as if the peer had stopped sending.
  void stop_reading() { input_ended_ = true; }

  /// To append to. It is sent when flushed.
  std::string& output();
  /// Appends, or sends at once if the piece is so large that copying it would cost more.
  void write(std::string_view piece);
  /// Appends bytes that the caller needs no more, with no copy if they are many. It sends nothing of them yet.
  void take(std::string bytes);
  /// Sends the output, at the latest at the end of the loop's turn.
  void flush();
  /// For a caller that is going to wait until nothing is unsent.
  void flush_now() { send({}); }
  std::size_t unsent() const { return output_.size() - output_sent_ + socket_->held_back(); }
  /// Whether the kernel has yet to take output that it was offered.
  bool is_blocked() const { return blocked_; }
  /// All that the socket has taken so far.
  std::uint64_t sent_bytes() const { return sent_bytes_; }

  /// Moves up to `most` bytes of input that has not been read to the other connection, inside the kernel, and says how
  /// many. From the first call, nothing is read until `stop_splicing`.
  std::size_t splice_to(Connection& to, std::uint64_t most);
  void stop_splicing();
  bool can_splice() const { return socket_->can_splice(); }

  /// The output that is unsent is the last.
  void expect_end() { socket_->expect_end(); }
  /// Tells the peer that no more output will come. Call it with nothing unsent.
  void end_output() { socket_->end_output(); }
  /// Fails the output, and makes the close a reset, so that the peer cannot take what it got for the whole.
  void reset();

 private:
  friend class Dispatcher;

  void on_ready() override;
  /// Does what the socket is ready for. Input goes to `room` if it can, and this says how much of that it uses.
  std::size_t advance(std::span<char> room);
  void notify_of_changes();
  /// Copies what is left of input in the dispatcher's room, and asks for another turn if there is more to read.
  void keep_input();

  void establish();
  std::size_t receive(std::span<char> room);
  void note_read(const Transfer& done);
  void send(std::string_view more);
  void note_written(const Transfer& done);
  void note_change();
  void note_activity(std::size_t bytes);
  bool wants_input() const;
  bool memory_is_short() const;
  void resume_reading();
  void count_buffers();

  Loop& loop_;
  Dispatcher& dispatcher_;
  std::unique_ptr<Socket> socket_;
  Signal* signal_ = nullptr;

  /// It is the end of `received_`, unless it is borrowed from the dispatcher.
  std::string_view input_;
  std::string received_;
  std::string output_;
  std::size_t output_sent_ = 0;
  std::uint64_t sent_bytes_ = 0;
  std::size_t buffer_bytes_ = 0;

  Time active_at_ = loop_.now();
  Time progress_at_ = active_at_;
  std::size_t moved_since_progress_ = 0;
  std::error_code error_;

  bool established_ = false;
  bool input_ended_ = false;
  bool input_failed_ = false;
  bool output_failed_ = false;
  bool input_is_borrowed_ = false;
  bool reading_paused_ = false;
  bool needs_more_ = false;
  bool splicing_ = false;
  bool blocked_ = false;
  bool has_changed_ = false;
};

}  // namespace semel::io
