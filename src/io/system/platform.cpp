#include "io/system/platform.hpp"

#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include <array>
#include <thread>

#include "base/assert.hpp"
#include "base/digest.hpp"
#include "base/process_limits.hpp"
#include "io/system/resolver.hpp"
#include "io/system/tcp.hpp"

namespace semel::io {
namespace {

/// Ends a wait for events at a deadline. A time-out of the wait itself would cost the kernel a new timer each time.
class Alarm final : EpollTarget {
 public:
  explicit Alarm(const Epoll& epoll) {
    assert_that(!epoll.watch(timer_.get(), EPOLLIN, *this), "a loop can have its three descriptors");
  }

  /// It may ring earlier, for an earlier call.
  void ring_by(Time deadline, Time now) {
    if (deadline >= set_for_) return;
    set_for_ = deadline;
    const auto seconds = std::chrono::floor<std::chrono::seconds>(deadline - now);
    const std::chrono::nanoseconds rest = deadline - now - seconds;
    const itimerspec setting{.it_value = {seconds.count(), rest.count()}};
    assert_that(timerfd_settime(timer_.get(), 0, &setting, nullptr) == 0, "a deadline is a valid time");
  }

 private:
  void on_events(std::uint32_t /*events*/) override { set_for_ = Time::max(); }

  Descriptor timer_{timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC)};
  Time set_for_ = Time::max();
};

class EpollReactor final : public Reactor, EpollTarget {
 public:
  EpollReactor() {
    assert_that(!epoll_.watch(wake_ups_.get(), EPOLLIN, *this), "a loop can have its three descriptors");
  }

  void start(Turn turn) override {
    thread_ = std::thread([this, each = std::move(turn)] {
      while (const auto deadline = each()) wait_until(*deadline);
    });
  }

  // Each write is an edge, so the count is never read.
  void wake() override { eventfd_write(wake_ups_.get(), 1); }

  void join() override {
    if (thread_.joinable()) thread_.join();
  }

  Result<std::unique_ptr<ListeningSocket>> listen(const HostPort& address, Watcher& watcher) override {
    return listen_tcp(epoll_, address, watcher);
  }

  std::unique_ptr<Socket> adopt(const Accepted& accepted, Watcher& watcher) override {
    return adopt_tcp(epoll_, pipe_, accepted.descriptor, watcher);
  }

  std::unique_ptr<Socket> connect(const Address& address, std::uint16_t port, Watcher& watcher) override {
    return connect_tcp(epoll_, pipe_, address, port, watcher);
  }

  void resolve(const std::string& host, Resolved done) override {
    resolver_.resolve(host, std::move(done));
    // The hosts file answers at once.
    wake();
  }

 private:
  void on_events(std::uint32_t /*events*/) override {}

  void wait_until(Time deadline) {
    const Time now = steady_clock().now();
    if (resolver_.is_busy()) deadline = std::min(deadline, now + Resolver::tick);
    const bool sleeps = deadline > now;
    if (sleeps) alarm_.ring_by(deadline, now);
    const int count = epoll_wait(epoll_.get(), events_.data(), static_cast<int>(events_.size()), sleeps ? -1 : 0);
    for (const auto& event : std::span(events_).first(std::max(count, 0))) {
      static_cast<EpollTarget*>(event.data.ptr)->on_events(event.events);
    }
    resolver_.advance();
  }

  Epoll epoll_;
  Descriptor wake_ups_{eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)};
  Alarm alarm_{epoll_};
  SplicePipe pipe_;
  Resolver resolver_{epoll_};
  std::array<epoll_event, 512> events_{};
  std::thread thread_;
};

Resources resources() { return {usable_cpus(), allow_all_descriptors(), usable_memory()}; }

}  // namespace

const Platform& system_platform() {
  static const Platform platform{wall_clock(),  steady_clock(), resources,
                                 random_number, start_thread,   [] { return std::make_unique<EpollReactor>(); }};
  return platform;
}

}  // namespace semel::io
