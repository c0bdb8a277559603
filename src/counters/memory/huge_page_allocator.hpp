#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <memory>
#include <new>

namespace semel::counters {

/// Asks for huge pages under large arrays. In a table of a million keys, translating addresses costs as much as
/// fetching them.
template <class T>
struct HugePageAllocator {
  using value_type = T;
  static constexpr std::size_t huge_page_bytes = std::size_t{2} << 20;

  HugePageAllocator() = default;
  template <class Other>
  HugePageAllocator(const HugePageAllocator<Other>& /*other*/) {}

  T* allocate(std::size_t count) {
    const auto bytes = count * sizeof(T);
    if (bytes < huge_page_bytes) return std::allocator<T>().allocate(count);
    void* memory = ::operator new(bytes, std::align_val_t{huge_page_bytes});
    madvise(memory, bytes, MADV_HUGEPAGE);
    return static_cast<T*>(memory);
  }

  void deallocate(T* memory, std::size_t count) {
    if (count * sizeof(T) < huge_page_bytes) return std::allocator<T>().deallocate(memory, count);
    ::operator delete(memory, std::align_val_t{huge_page_bytes});
  }

  bool operator==(const HugePageAllocator&) const = default;
};

}  // namespace semel::counters
