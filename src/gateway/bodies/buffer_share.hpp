#pragma once

#include <string>

#include "http/capacity.hpp"

namespace semel::gateway {

/// One body's part of `max_buffered`. While half of that is free, any body fits. After that the larger a body is, the
/// more it has to leave free, and more again if its caller holds much. So whoever uses up the memory is refused first.
class BufferShare {
 public:
  BufferShare(http::Capacity& capacity, CallerHash caller)
      : capacity_(capacity), caller_(caller), hold_(capacity.memory, caller) {}
  ~BufferShare() { release(); }
  BufferShare(const BufferShare&) = delete;
  BufferShare& operator=(const BufferShare&) = delete;

  /// The most that one body can have.
  std::size_t limit() const { return static_cast<std::size_t>(capacity_.memory.limit()); }

  /// `whole` is the size that the body will reach, as far as that is known.
  [[nodiscard]] bool grow_to(std::size_t size, std::size_t whole);
  /// For a reply, which can wait but cannot be refused. One at a time may go past the limit, so that replies which have
  /// come in part never all wait for each other.
  [[nodiscard]] bool grow_or_overdraw(std::size_t size, std::size_t whole);
  void release();
  /// Whether it holds more than a little while memory is short.
  bool is_in_the_way() const;

 private:
  bool begin_overdraft();
  void end_overdraft();
  void set_paused(std::int64_t bytes);

  http::Capacity& capacity_;
  CallerHash caller_;
  FairShare::Hold hold_;
  std::int64_t paused_bytes_ = 0;
  bool overdraws_ = false;
};

/// As `reserve`, which would round up to twice the old capacity.
void reserve_exactly(std::string& text, std::size_t capacity);

}  // namespace semel::gateway
