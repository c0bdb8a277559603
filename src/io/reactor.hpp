#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/address.hpp"
#include "io/socket.hpp"
#include "semel/clock.hpp"

namespace semel::io {

/// A new connection. It has to go to Reactor::adopt, of any reactor in the process.
struct Accepted {
  int descriptor = -1;
  Address peer;
};

class ListeningSocket {
 public:
  virtual ~ListeningSocket() = default;

  /// With the port that the system chose, if 0 was asked for.
  virtual HostPort address() const = 0;
  /// The watcher hears of a new connection only after this has given `would_block`.
  virtual std::error_code accept(Accepted& accepted) = 0;
};

/// The machine's side of one event loop: its thread, its sockets and its name look-ups.
class Reactor {
 public:
  /// Does what is ready, and gives the steady time at which there is more to do. It gives none when the loop has ended.
  using Turn = std::function<std::optional<Time>()>;
  using Resolved = std::function<void(Result<std::vector<Address>>)>;

  virtual ~Reactor() = default;

  /// From now on it tells the watchers what is ready and then calls `turn`, again and again.
  virtual void start(Turn turn) = 0;
  /// Has another turn begin soon. Any thread may call it.
  virtual void wake() = 0;
  /// Waits until the last turn has ended. It does nothing if the reactor was never started.
  virtual void join() = 0;

  virtual Result<std::unique_ptr<ListeningSocket>> listen(const HostPort& address, Watcher& watcher) = 0;
  virtual std::unique_ptr<Socket> adopt(const Accepted& accepted, Watcher& watcher) = 0;
  /// A failure shows in Socket::establish.
  virtual std::unique_ptr<Socket> connect(const Address& address, std::uint16_t port, Watcher& watcher) = 0;
  /// Calls `done` before a later turn, unless the loop ends first.
  virtual void resolve(const std::string& host, Resolved done) = 0;
};

}  // namespace semel::io
