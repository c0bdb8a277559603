#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <utility>

namespace semel::gateway {

/// One body's share of the memory that all keyed bodies may hold together.
class BufferShare {
 public:
  /// Small bodies are not counted, so that large ones can never crowd them out. The connection limit bounds them.
  static constexpr std::size_t free_bytes = 65'536;

  BufferShare(std::atomic<std::size_t>& total, std::size_t most) : total_(total), most_(most) {}
  ~BufferShare() { release(); }
  BufferShare(const BufferShare&) = delete;
  BufferShare& operator=(const BufferShare&) = delete;

  /// False if a body of `size` would take the total past the most.
  [[nodiscard]] bool grow_to(std::size_t size) { return grow_within(size, most_); }

  void release() {
    if (held_ > 0) total_ -= std::exchange(held_, 0);
  }

  /// For memory that is already in use.
  void hold(std::size_t size) { grow_within(size, SIZE_MAX); }

 private:
  bool grow_within(std::size_t size, std::size_t most) {
    if (size <= std::max(free_bytes, held_)) return true;
    const auto more = size - held_;
    if (total_.fetch_add(more) + more > most) {
      total_ -= more;
      return false;
    }
    held_ = size;
    return true;
  }

  std::atomic<std::size_t>& total_;
  std::size_t most_;
  std::size_t held_ = 0;
};

}  // namespace semel::gateway
