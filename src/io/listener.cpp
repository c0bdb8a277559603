#include "io/listener.hpp"

namespace semel::io {
namespace {

/// More at once would keep the loop's open connections waiting.
constexpr int max_accepted_a_turn = 128;
/// The length of the kernel's queue.
constexpr int max_accepted_at_close = 4'096;
constexpr Duration pause_when_full = std::chrono::milliseconds{1};
constexpr Duration pause_when_exhausted = std::chrono::milliseconds{50};

bool is_exhaustion(std::error_code error) {
  return error == std::errc::too_many_files_open || error == std::errc::too_many_files_open_in_system ||
         error == std::errc::no_buffer_space || error == std::errc::not_enough_memory;
}

}  // namespace

Result<HostPort> Listener::open(const HostPort& address) {
  auto socket = loop_.reactor().listen(address, *this);
  if (!socket) return socket.error();
  socket_ = std::move(*socket);
  loop_.post([this] { run(); });
  return socket_->address();
}

// Connections that the kernel has already completed are still taken, or their clients would see a reset.
void Listener::close() {
  if (!socket_) return;
  accept_waiting(max_accepted_at_close);
  socket_.reset();
  on_ready();
}

void Listener::on_ready() {
  if (signal_ != nullptr) signal_->notify_soon();
}

Detached Listener::run() {
  Signal signal(loop_);
  signal_ = &signal;
  while (socket_) co_await signal.wait(accept_waiting(max_accepted_a_turn));
  signal_ = nullptr;
}

Time Listener::accept_waiting(int most) {
  for (int taken = 0; taken < most; ++taken) {
    if (!handlers_.has_room()) return loop_.now() + pause_when_full;
    Accepted accepted;
    const auto error = socket_->accept(accepted);
    if (error == would_block()) return Time::max();
    if (is_exhaustion(error)) {
      if (throttle_.due()) log::error("cannot accept connections: " + error.message());
      return loop_.now() + pause_when_exhausted;
    }
    // Any other error is that of one connection, which has gone already.
    if (!error) handlers_.take(accepted);
  }
  return loop_.now();
}

}  // namespace semel::io
