#include "gateway/bodies/buffer_share.hpp"

#include <cmath>

namespace semel::gateway {
namespace {

/// A body this small is less than its request takes anyway, and the number of requests bounds them.
constexpr std::size_t tiny_body_bytes = 4'096;
/// The same for a reply, which has been read from its socket by now.
constexpr std::size_t small_reply_bytes = 16'384;

}  // namespace

bool BufferShare::grow_to(std::size_t size, std::size_t whole) {
  const auto wanted = static_cast<std::int64_t>(size);
  const auto more = wanted - hold_.amount();
  if (more <= 0) return true;
  const auto& memory = capacity_.memory;
  const auto most = memory.limit();
  const auto total = memory.total() + more;
  const bool nearly_alone = total - wanted <= most / 16;
  if (whole > tiny_body_bytes && total > most / 2 && !nearly_alone) {
    const auto callers = memory.held_by(caller_) + more;
    // Of 256 MB, a body of 100 KB leaves 5 MB, and one of 10 MB leaves 50 MB.
    const double to_leave = std::sqrt(static_cast<double>(whole) * static_cast<double>(most));
    if (callers > most / 4 * 3 || static_cast<double>(most - total) < to_leave * (callers > most / 4 ? 1.5 : 1)) {
      return false;
    }
  }
  hold_.set(wanted);
  return true;
}

bool BufferShare::grow_or_overdraw(std::size_t size, std::size_t whole) {
  if (grow_to(size, whole)) {
    end_overdraft();
  } else if (size <= small_reply_bytes || overdraws_ || begin_overdraft()) {
    hold_.set(static_cast<std::int64_t>(size));
  } else {
    set_paused(hold_.amount());
    return false;
  }
  set_paused(0);
  return true;
}

// Memory that is not held by paused replies comes free by itself. To overdraw on top of much of that, again and again,
// would take what is left for small bodies.
bool BufferShare::begin_overdraft() {
  const auto total = capacity_.memory.total();
  const auto most = capacity_.memory.limit();
  if (total > most / 4 * 3 && total - capacity_.paused_memory > most / 2) return false;
  overdraws_ = !capacity_.memory_overdrawn.exchange(true);
  return overdraws_;
}

void BufferShare::set_paused(std::int64_t bytes) {
  if (bytes != paused_bytes_) capacity_.paused_memory += bytes - std::exchange(paused_bytes_, bytes);
}

void BufferShare::release() {
  hold_.set(0);
  set_paused(0);
  end_overdraft();
}

bool BufferShare::is_in_the_way() const {
  const auto& memory = capacity_.memory;
  return overdraws_ || (std::cmp_greater(hold_.amount(), small_reply_bytes) && memory.total() > memory.limit() / 2);
}

void BufferShare::end_overdraft() {
  if (std::exchange(overdraws_, false)) capacity_.memory_overdrawn = false;
}

void reserve_exactly(std::string& text, std::size_t capacity) {
  std::string larger;
  larger.reserve(capacity);
  larger += text;
  text.swap(larger);
}

}  // namespace semel::gateway
