#pragma once

#include <functional>
#include <memory>

#include "base/log.hpp"
#include "io/loop.hpp"

namespace semel::io {

/// Accepts connections on its loop, from `open` until `close`.
class Listener final : Watcher {
 public:
  struct Handlers {
    /// While this is false, new connections wait in the kernel's queue.
    std::function<bool()> has_room;
    std::function<void(const Accepted&)> take;
  };

  Listener(Loop& loop, Handlers handlers) : loop_(loop), handlers_(std::move(handlers)) {}

  /// Before the loop starts. It gives the address, with the port that the system chose if 0 was asked for.
  Result<HostPort> open(const HostPort& address);
  /// On the loop. It has to come before the loop can end.
  void close();

 private:
  void on_ready() override;
  Detached run();
  /// Gives the time at which to try again, unless the watcher hears of more before.
  Time accept_waiting(int most);

  Loop& loop_;
  Handlers handlers_;
  std::unique_ptr<ListeningSocket> socket_;
  Signal* signal_ = nullptr;
  log::Throttle throttle_;
};

}  // namespace semel::io
