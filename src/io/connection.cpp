#include "io/connection.hpp"

#include "io/dispatcher.hpp"
#include "io/tls_socket.hpp"

namespace semel::io {
namespace {

/// An output buffer up to this size is kept for the next message.
constexpr std::size_t kept_buffer_bytes = 2'048;
/// Buffers that take less together are part of what a connection costs.
constexpr std::size_t min_counted_bytes = 8'192;
/// Output of this size gains nothing from waiting for the loop's other writes, and would leave the processor's cache.
constexpr std::size_t min_bytes_sent_at_once = 16'384;
/// From this size, a call more costs less than a copy.
constexpr std::size_t min_taken_over_bytes = Connection::high_water * 2;
constexpr std::size_t read_bytes_when_short_of_memory = 16'384;
constexpr std::size_t progress_bytes = 16'384;

void release(std::string& buffer) { std::string().swap(buffer); }

}  // namespace

Connection::Connection(Loop& loop, const Accepted& accepted, const TlsContext* tls)
    : loop_(loop), dispatcher_(loop.dispatcher()), socket_(loop.reactor().adopt(accepted, *this)) {
  if (tls != nullptr) socket_ = accept_tls(std::move(socket_), *tls, dispatcher_.tls_records());
  dispatcher_.schedule(*this);
}

Connection::Connection(Loop& loop, const Address& address, std::uint16_t port, const TlsContext* tls,
                       const std::string& server_name)
    : loop_(loop), dispatcher_(loop.dispatcher()), socket_(loop.reactor().connect(address, port, *this)) {
  if (tls != nullptr) socket_ = connect_tls(std::move(socket_), *tls, server_name, dispatcher_.tls_records());
  dispatcher_.schedule(*this);
}

Connection::~Connection() {
  if (auto* memory = dispatcher_.memory()) memory->add_to_total(-static_cast<std::int64_t>(buffer_bytes_));
}

void Connection::on_ready() { dispatcher_.schedule(*this); }

std::size_t Connection::advance(std::span<char> room) {
  if (!established_ && !input_ended_) establish();
  // Bytes of a handshake can be held back too.
  if (blocked_ || socket_->held_back() > 0) send({});
  if (!wants_input() || !socket_->may_read()) return 0;
  if (!splicing_) return receive(room);
  has_changed_ = true;
  return 0;
}

void Connection::notify_of_changes() {
  if (std::exchange(has_changed_, false) && signal_ != nullptr) signal_->notify();
}

void Connection::keep_input() {
  if (std::exchange(input_is_borrowed_, false) && !input_.empty()) {
    received_ = input_;
    input_ = received_;
  }
  if (input_.empty()) {
    input_ = {};
    release(received_);
  }
  count_buffers();
  reading_paused_ = !wants_input();
  // One who splices does so when the other connection has room, which wakes it too.
  const bool has_more = !reading_paused_ && !splicing_ && socket_->may_read();
  if (has_more || has_changed_) dispatcher_.schedule(*this);
}

void Connection::establish() {
  const auto error = socket_->establish();
  if (error == would_block()) return;
  has_changed_ = true;
  established_ = !error;
  if (error) note_read({0, error});
}

std::size_t Connection::receive(std::span<char> room) {
  room = room.first(memory_is_short() ? read_bytes_when_short_of_memory : high_water);
  const auto done = socket_->read(room);
  note_read(done);
  if (done.bytes == 0) return 0;
  needs_more_ = false;
  const std::string_view arrived(room.data(), done.bytes);
  if (input_.empty()) {
    input_ = arrived;
    input_is_borrowed_ = true;
    return arrived.size();
  }
  const auto unconsumed = input_.size();
  if (received_.size() + arrived.size() > received_.capacity()) received_.erase(0, received_.size() - unconsumed);
  received_ += arrived;
  input_ = std::string_view(received_).substr(received_.size() - unconsumed - arrived.size());
  return 0;
}

void Connection::note_read(const Transfer& done) {
  if (done.error == would_block()) return;
  has_changed_ = true;
  if (done.bytes > 0) {
    note_activity(done.bytes);
    return;
  }
  input_ended_ = true;
  if (!done.error) return;
  input_failed_ = true;
  output_failed_ = true;
  if (!error_) error_ = done.error;
}

void Connection::consume(std::size_t count) {
  input_.remove_prefix(count);
  resume_reading();
}

void Connection::need_more() {
  needs_more_ = true;
  resume_reading();
}

void Connection::resume_reading() {
  if (reading_paused_ && wants_input()) {
    reading_paused_ = false;
    // The peer has not been silent, since nobody was listening.
    active_at_ = loop_.now();
    progress_at_ = active_at_;
    dispatcher_.schedule(*this);
  }
  // The buffer is given back in that turn, since the coroutine may still be looking at it now.
  if (input_.empty() && !received_.empty()) dispatcher_.schedule(*this);
}

bool Connection::wants_input() const {
  if (!established_ || input_ended_ || input_.size() >= high_water) return false;
  return input_.empty() || needs_more_ || !memory_is_short();
}

bool Connection::memory_is_short() const {
  const auto* memory = dispatcher_.memory();
  return memory != nullptr && memory->total() > memory->limit() / 8 * 5;
}

std::size_t Connection::splice_to(Connection& to, std::uint64_t most) {
  splicing_ = true;
  if (input_ended_ || !input_.empty() || to.output_failed_) return 0;
  to.flush_now();
  if (to.unsent() > 0) return 0;
  auto spill = dispatcher_.spill_room();
  spill = spill.first(std::min(most, memory_is_short() ? read_bytes_when_short_of_memory : spill.size()));
  const auto [read, written] = socket_->splice_to(*to.socket_, spill);
  note_read(read);
  to.note_written(written);
  to.send({spill.data(), read.bytes - written.bytes});
  if (has_changed_) dispatcher_.schedule(*this);
  return read.bytes;
}

void Connection::stop_splicing() {
  if (std::exchange(splicing_, false)) dispatcher_.schedule(*this);
}

std::string& Connection::output() {
  if (output_sent_ > 0 && output_sent_ >= output_.size() / 2) output_.erase(0, std::exchange(output_sent_, 0));
  return output_;
}

void Connection::write(std::string_view piece) {
  if (piece.size() >= min_bytes_sent_at_once) {
    send(piece);
  } else {
    output() += piece;
  }
}

void Connection::take(std::string bytes) {
  if (bytes.size() >= min_taken_over_bytes) flush_now();
  if (output_.empty() && bytes.size() >= min_taken_over_bytes) {
    output_ = std::move(bytes);
  } else {
    output() += bytes;
  }
  count_buffers();
}

void Connection::flush() {
  if (output_.size() - output_sent_ >= min_bytes_sent_at_once) {
    flush_now();
  } else if (!output_.empty()) {
    dispatcher_.schedule_flush(*this);
  }
}

void Connection::send(std::string_view more) {
  const auto waiting = std::string_view(output_).substr(output_sent_);
  const auto offered = unsent() + more.size();
  if (!output_failed_ && offered > 0) {
    const auto done = socket_->write(waiting, more);
    note_written(done);
    const auto of_waiting = std::min(done.bytes, waiting.size());
    output_sent_ += of_waiting;
    more.remove_prefix(done.bytes - of_waiting);
  }
  if (output_failed_ || output_sent_ == output_.size()) {
    output_.clear();
    output_sent_ = 0;
    if (output_.capacity() > kept_buffer_bytes) release(output_);
  }
  if (!output_failed_ && !more.empty()) output() += more;
  const bool was_blocked = std::exchange(blocked_, !output_failed_ && unsent() > 0);
  if (blocked_ && !was_blocked) progress_at_ = loop_.now();
  // A writer may be waiting for this.
  if (was_blocked && unsent() < offered) note_change();
  count_buffers();
}

// Reading goes on after a failure: the peer may have answered before it stopped listening.
void Connection::note_written(const Transfer& done) {
  sent_bytes_ += done.bytes;
  if (done.bytes > 0) note_activity(done.bytes);
  if (!done.error || done.error == would_block()) return;
  output_failed_ = true;
  // The kernel reports a reset once, so the read that follows would take it for a clean end.
  input_failed_ = input_failed_ || done.error == std::errc::connection_reset;
  if (!error_) error_ = done.error;
  note_change();
}

void Connection::note_change() {
  has_changed_ = true;
  dispatcher_.schedule(*this);
}

void Connection::note_activity(std::size_t bytes) {
  active_at_ = loop_.now();
  moved_since_progress_ += bytes;
  if (moved_since_progress_ < progress_bytes) return;
  moved_since_progress_ = 0;
  progress_at_ = active_at_;
}

void Connection::reset() {
  output_failed_ = true;
  socket_->reset_on_close();
}

void Connection::count_buffers() {
  auto bytes = received_.capacity() + output_.capacity() + socket_->held_back();
  if (bytes < min_counted_bytes) bytes = 0;
  if (bytes == buffer_bytes_) return;
  if (auto* memory = dispatcher_.memory()) memory->add_to_total(static_cast<std::int64_t>(bytes - buffer_bytes_));
  buffer_bytes_ = bytes;
}

}  // namespace semel::io
