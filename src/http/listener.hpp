#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/address.hpp"
#include "http/loop.hpp"

namespace semel::http {

/// A new connection. Whoever gets it has to close the socket or hand it to a Stream.
struct Accepted {
  int socket = -1;
  bool v6 = false;
  Address peer;
};

/// What a listener does with new connections.
struct Reception {
  /// While this is false, they wait in the kernel's queue.
  std::function<bool()> has_room;
  std::function<void(const Accepted&)> take;
};

/// Accepts connections until it is destroyed.
class Listener {
 public:
  static Result<std::unique_ptr<Listener>> open(Loop& loop, const HostPort& address, Reception reception);
  virtual ~Listener() = default;

  /// With the port that the system chose, if 0 was asked for.
  virtual HostPort address() const = 0;
};

/// Looks a name up off the loop, and calls `done` on it.
void resolve(Loop& loop, const std::string& host, std::function<void(Result<std::vector<Address>>)> done);

}  // namespace semel::http
