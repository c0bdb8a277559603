#pragma once

#include <sys/epoll.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <system_error>
#include <utility>

namespace semel::io {

inline std::error_code last_error() { return {errno, std::system_category()}; }

/// Owns a file descriptor. One below zero stands for none.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (number_ >= 0) ::close(number_);
  }

  explicit operator bool() const { return number_ >= 0; }
  int get() const { return number_; }

 private:
  int number_;
};

/// Gets the events of one descriptor.
class EpollTarget {
 public:
  virtual ~EpollTarget() = default;
  virtual void on_events(std::uint32_t events) = 0;
};

class Epoll {
 public:
  enum class Trigger : std::uint8_t { edge, level };

  /// The events end when the descriptor is closed.
  std::error_code watch(int descriptor, std::uint32_t events, EpollTarget& target,
                        Trigger trigger = Trigger::edge) const {
    epoll_event event{trigger == Trigger::edge ? events | EPOLLET : events, {&target}};
    return epoll_ctl(descriptor_.get(), EPOLL_CTL_ADD, descriptor, &event) == 0 ? std::error_code() : last_error();
  }

  /// For a descriptor that stays open.
  void unwatch(int descriptor) const { epoll_ctl(descriptor_.get(), EPOLL_CTL_DEL, descriptor, nullptr); }

  int get() const { return descriptor_.get(); }

 private:
  Descriptor descriptor_{epoll_create1(EPOLL_CLOEXEC)};
};

}  // namespace semel::io
