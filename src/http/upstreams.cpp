#include "http/upstreams.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "http/listener.hpp"

namespace semel::http {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t max_idle_in_pool = 1'024;
constexpr Duration max_idle_time = 30s;
constexpr Duration max_idle_time_unrepeatable = 500ms;
/// Also a busy connection is replaced, so that traffic follows a name that has moved.
constexpr Duration max_connection_age = 60s;
constexpr Duration name_lifetime = 5s;
constexpr Duration failed_name_lifetime = 250ms;
/// How long an address that is known waits for a fresher one.
constexpr Duration lookup_patience = 100ms;
constexpr Duration max_connect_time = 5s;

bool is_spent(const Upstreams::Connection& connection, Instant at) {
  return connection.stream.ended() || !connection.stream.input().empty() ||
         at - connection.idle_since > max_idle_time || at - connection.opened_at > max_connection_age;
}

}  // namespace

Result<Origin> Origins::make(const Url& url, const std::string& ca_file) {
  if (!url.tls) return Origin{.server = url.server, .pool_name = url.server.text()};
  if (!contexts_.contains(ca_file)) {
    auto tls = TlsContext::for_client(ca_file);
    if (!tls) return tls.error();
    contexts_.emplace(ca_file, std::move(*tls));
  }
  return Origin{url.server, contexts_.at(ca_file), concat(url.server.text(), " tls ", ca_file)};
}

Upstreams::Upstreams(Loop& loop, std::size_t max_idle) : loop_(loop), max_idle_(max_idle) { close_old_connections(); }

Detached Upstreams::close_old_connections() {
  Signal signal(loop_);
  while (loop_.phase() == Loop::Phase::serving) {
    co_await signal.wait(now() + 1s);
    for (auto& [name, pool] : pools_)
      idle_ -= std::erase_if(pool.idle, [at = now()](const auto& c) { return is_spent(c, at); });
  }
}

std::optional<Upstreams::Connection> Upstreams::take_idle(Pool& pool, bool repeatable) {
  const Instant at = now();
  while (!pool.idle.empty()) {
    auto connection = std::move(pool.idle.back());
    pool.idle.pop_back();
    --idle_;
    if (is_spent(connection, at)) continue;
    if (repeatable || (at - connection.idle_since < max_idle_time_unrepeatable && connection.stream.still_open())) {
      connection.stream.restart_clock(at);
      return connection;
    }
  }
  return std::nullopt;
}

void Upstreams::give_back(Pool& pool, Connection connection) {
  connection.stream.watch(nullptr);
  connection.stream.shrink();
  connection.idle_since = connection.stream.active_at();
  pool.idle.push_back(std::move(connection));
  if (++idle_ <= max_idle_ && pool.idle.size() <= max_idle_in_pool) return;
  const auto fullest = std::ranges::max_element(pools_, {}, [](const auto& entry) { return entry.second.idle.size(); });
  fullest->second.idle.pop_front();
  --idle_;
}

void Upstreams::look_up(Pool& pool, const std::string& host) {
  pool.resolving = true;
  resolve(loop_, host, [this, &pool](Result<std::vector<Address>> found) {
    pool.resolving = false;
    pool.resolved_at = now();
    // When the look-up fails, the old addresses are still the best guess.
    if (!found) {
      pool.lookup_failure = found.error().message;
    } else if (!std::ranges::is_permutation(*found, pool.addresses)) {
      pool.addresses = std::move(*found);
      idle_ -= pool.idle.size();
      pool.idle.clear();
    }
    for (const auto& wake : std::exchange(pool.waiting_for_lookup, {})) wake();
  });
}

Task<Result<Upstreams::Connection>> Upstreams::connect(const Origin& origin, Signal& signal, Duration timeout) {
  auto& pool = pool_for(origin);
  const auto& host = origin.server.host;
  timeout = std::min(timeout, max_connect_time);
  if (const auto literal = Address::parse(host)) {
    pool.addresses = {*literal};
  } else if (now() - pool.resolved_at > (pool.addresses.empty() ? failed_name_lifetime : name_lifetime)) {
    if (!pool.resolving) look_up(pool, host);
    pool.waiting_for_lookup.push_back(signal.waker());
    const Instant deadline = now() + (pool.addresses.empty() ? timeout : lookup_patience);
    while (pool.resolving) {
      if (!co_await signal.wait(deadline)) break;
    }
  }

  std::string failure = concat("its name does not resolve: ", pool.resolving ? "timed out" : pool.lookup_failure);
  const auto addresses = pool.addresses;
  for (const auto& address : addresses) {
    auto stream = Stream::connect(loop_, address, origin.server.port, origin.tls ? &*origin.tls : nullptr, host);
    stream.watch(&signal);
    const Instant started = now();
    while (!stream.established() && !stream.ended()) {
      if (!co_await signal.wait(started + timeout)) break;
    }
    if (stream.established() && !stream.ended()) {
      const auto place = std::ranges::find(pool.addresses, address);
      if (place != pool.addresses.end()) std::iter_swap(place, pool.addresses.begin());
      Connection connection{std::move(stream), started, started};
      co_return std::move(connection);
    }
    failure = stream.ended() ? "it closed the connection" : "timed out";
    if (!stream.failure().empty()) failure = stream.failure();
  }
  // The name may have moved.
  pool.resolved_at = std::min(pool.resolved_at, now() - name_lifetime + failed_name_lifetime);
  co_return Error{concat("cannot connect to ", origin.server.text(), ": ", failure)};
}

}  // namespace semel::http
