#pragma once

#include <bit>
#include <cstdint>
#include <memory>

namespace semel::rules {

/// A queue in one array whose size is a power of two, so that indexing needs no branch. Any index may be read once it
/// has a capacity; those past `size` give stale items.
template <class T>
class Ring {
 public:
  std::uint32_t size() const { return size_; }
  std::uint32_t capacity() const { return capacity_; }
  bool full() const { return size_ == capacity_; }

  T& operator[](std::uint32_t index) { return items_[(first_ + index) & (capacity_ - 1)]; }
  const T& operator[](std::uint32_t index) const { return items_[(first_ + index) & (capacity_ - 1)]; }

  /// There has to be room.
  void push_back(const T& item) { (*this)[size_++] = item; }
  void drop_front(std::uint32_t count) {
    first_ += count;
    size_ -= count;
  }

  /// Grows or shrinks to the least capacity that holds `count` items, which is not less than `size`.
  [[gnu::noinline]] void fit(std::uint32_t count) {
    auto items = std::make_unique<Items>(std::bit_ceil(count));
    for (std::uint32_t i = 0; i < size_; ++i) items[i] = (*this)[i];
    items_ = std::move(items);
    capacity_ = std::bit_ceil(count);
    first_ = 0;
  }

 private:
  using Items = T[];  // NOLINT(modernize-avoid-c-arrays): a vector would add 16 bytes to every key.

  std::unique_ptr<Items> items_;
  std::uint32_t first_ = 0;
  std::uint32_t size_ = 0;
  std::uint32_t capacity_ = 0;
};

}  // namespace semel::rules
