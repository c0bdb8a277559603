#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "http/stream.hpp"
#include "http/task.hpp"
#include "http/url.hpp"

namespace semel::http {

/// A server to call.
struct Origin {
  HostPort server;
  std::optional<TlsContext> tls;
  /// Equal for origins that may share connections.
  std::string pool_name;
};

/// Makes origins, and loads each file of authorities once.
class Origins {
 public:
  /// `ca_file` is empty for the system's authorities.
  Result<Origin> make(const Url& url, const std::string& ca_file);

 private:
  std::map<std::string, TlsContext> contexts_;
};

/// One loop's connections to other servers, and what it knows of their names.
class Upstreams {
 public:
  struct Connection {
    Stream stream;
    Instant opened_at;
    Instant idle_since;
  };

  struct Pool {
    /// The most recently used is last.
    std::deque<Connection> idle;
    /// The one that last worked is first.
    std::vector<Address> addresses;
    Instant resolved_at;
    std::string lookup_failure;
    bool resolving = false;
    std::vector<std::function<void()>> waiting_for_lookup;
  };

  /// It keeps up to `max_idle` connections for later, over all its pools.
  Upstreams(Loop& loop, std::size_t max_idle);

  Pool& pool_for(const Origin& origin) { return pools_[origin.pool_name]; }

  /// An idle connection, if there is one. Servers close idle connections after a few seconds, and a request written
  /// just then is lost in an unknown state, so one that must not be `repeatable` gets only a connection that was in use
  /// a moment ago and that the kernel still finds open.
  std::optional<Connection> take_idle(Pool& pool, bool repeatable);
  void give_back(Pool& pool, Connection connection);

  /// A new connection, on which nothing has been sent.
  Task<Result<Connection>> connect(const Origin& origin, Signal& signal, Duration timeout);

 private:
  void look_up(Pool& pool, const std::string& host);
  Detached close_old_connections();

  Loop& loop_;
  std::size_t max_idle_;
  std::size_t idle_ = 0;
  std::map<std::string, Pool> pools_;
};

}  // namespace semel::http
