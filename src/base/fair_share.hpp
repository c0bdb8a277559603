#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <utility>

namespace semel {

/// Stands for a caller. It is a hash under a secret, so that nobody can choose to be counted with another.
using CallerHash = std::uint64_t;

/// An amount that callers share, with what each of them holds of it, in constant memory. Thread-safe.
class FairShare {
 public:
  /// What one request holds, until it is destroyed.
  class Hold {
   public:
    Hold() = default;
    Hold(FairShare& share, CallerHash caller) : share_(&share), caller_(caller) {}
    Hold(Hold&& other) noexcept { *this = std::move(other); }
    Hold& operator=(Hold&& other) noexcept {
      std::swap(share_, other.share_);
      std::swap(caller_, other.caller_);
      std::swap(amount_, other.amount_);
      return *this;
    }
    Hold(const Hold&) = delete;
    Hold& operator=(const Hold&) = delete;
    ~Hold() { set(0); }

    std::int64_t amount() const { return amount_; }
    void set(std::int64_t amount) {
      if (amount == amount_) return;
      const auto more = amount - std::exchange(amount_, amount);
      share_->add_to_total(more);
      share_->by_caller_[caller_ % places].fetch_add(more, std::memory_order_relaxed);
    }

   private:
    FairShare* share_ = nullptr;
    CallerHash caller_ = 0;
    std::int64_t amount_ = 0;
  };

  std::int64_t limit() const { return limit_.load(std::memory_order_relaxed); }
  void set_limit(std::int64_t limit) { limit_ = limit; }

  std::int64_t total() const { return total_.load(std::memory_order_relaxed); }
  std::int64_t held_by(CallerHash caller) const { return by_caller_[caller % places].load(std::memory_order_relaxed); }
  /// For what is held in no caller's name.
  void add_to_total(std::int64_t amount) { total_.fetch_add(amount, std::memory_order_relaxed); }

 private:
  static constexpr std::size_t places = 4'096;

  std::atomic<std::int64_t> limit_{0};
  std::atomic<std::int64_t> total_{0};
  std::array<std::atomic<std::int64_t>, places> by_caller_{};
};

}  // namespace semel
