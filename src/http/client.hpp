#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "http/origin.hpp"
#include "http/stream.hpp"

namespace semel::http {

/// One loop's connections to other servers, and what it knows of their names. It lends streams to each Call.
class Client {
 public:
  /// A connection of a pool.
  struct Link {
    std::unique_ptr<io::Connection> connection;
    Time opened_at;
    Time idle_since;
  };

  struct Pool {
    /// The most recently used is last.
    std::deque<Link> idle;
    /// The one that last worked is first.
    std::vector<Address> addresses;
    Time resolve_again_at;
    std::string lookup_failure;
    bool resolving = false;
    std::vector<std::function<void()>> waiting_for_lookup;
  };

  /// It keeps up to `max_idle` connections for later, over all its pools.
  Client(io::Loop& loop, std::size_t max_idle);

  /// A stream on an idle connection, or null. Servers close idle connections after a few seconds, and a request written
  /// just then is lost in an unknown state. So one that is not `idempotent` gets only a connection that was in use a
  /// moment ago, and that the kernel still finds open.
  std::unique_ptr<ClientStream> reuse(const Origin& origin, io::Signal& signal, bool idempotent);
  /// A stream on a new connection.
  io::Task<Result<std::unique_ptr<ClientStream>>> connect(const Origin& origin, io::Signal& signal, Duration timeout);

  /// For a stream that has left its connection clean.
  void give_back(Pool& pool, Link link);

 private:
  io::Task<> await_addresses(Pool& pool, const std::string& host, io::Signal& signal, Duration timeout);
  void look_up(Pool& pool, const std::string& host);
  io::Detached close_old_connections();

  io::Loop& loop_;
  std::size_t max_idle_;
  std::size_t idle_ = 0;
  std::map<std::string, Pool> pools_;
};

}  // namespace semel::http
