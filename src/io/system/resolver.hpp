#pragma once

#include <list>

#include "io/reactor.hpp"
#include "io/system/epoll.hpp"

namespace semel::io {

/// Looks names up with c-ares, in the hosts file and in DNS, without a thread. No look-up waits for another.
class Resolver {
 public:
  /// While it is busy, `advance` has to be called at least this often, so that a lost query is sent again.
  static constexpr Duration tick = std::chrono::milliseconds{100};

  explicit Resolver(const Epoll& epoll);
  ~Resolver();
  Resolver(const Resolver&) = delete;
  Resolver& operator=(const Resolver&) = delete;

  void resolve(const std::string& host, Reactor::Resolved done);
  bool is_busy() const { return !lookups_.empty(); }
  /// Handles what has come or timed out, and reports the look-ups that have ended.
  void advance();

 private:
  class Lookup;

  const Epoll& epoll_;
  std::list<Lookup> lookups_;
};

}  // namespace semel::io
