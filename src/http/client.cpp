#include "http/client.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "http/http1/client_stream.hpp"

namespace semel::http {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t max_idle_in_pool = 1'024;
constexpr Duration max_idle_time = 30s;
constexpr Duration max_idle_time_unless_idempotent = 500ms;
/// Also a busy connection is replaced, so that traffic follows a name that has moved.
constexpr Duration max_connection_age = 60s;
constexpr Duration name_lifetime = 5s;
constexpr Duration failed_name_lifetime = 250ms;
/// How long an address that is known waits for a fresher one.
constexpr Duration refresh_timeout = 100ms;
constexpr Duration max_connect_time = 5s;

bool is_spent(const Client::Link& link, Time now) {
  return link.connection->input_ended() || !link.connection->input().empty() || now - link.idle_since > max_idle_time ||
         now - link.opened_at > max_connection_age;
}

std::string why_not_connected(const io::Connection& connection) {
  if (connection.error()) return connection.error().message();
  return connection.input_ended() ? "it closed the connection" : "timed out";
}

}  // namespace

Client::Client(io::Loop& loop, std::size_t max_idle) : loop_(loop), max_idle_(max_idle) { close_old_connections(); }

io::Detached Client::close_old_connections() {
  io::Signal signal(loop_);
  while (loop_.phase() == io::Loop::Phase::serving) {
    co_await signal.wait(loop_.now() + 1s);
    const auto spent = [now = loop_.now()](const Link& link) { return is_spent(link, now); };
    for (auto& [name, pool] : pools_) idle_ -= std::erase_if(pool.idle, spent);
  }
}

std::unique_ptr<ClientStream> Client::reuse(const Origin& origin, io::Signal& signal, bool idempotent) {
  auto& pool = pools_[origin.pool_name];
  const Time now = loop_.now();
  while (!pool.idle.empty()) {
    auto link = std::move(pool.idle.back());
    pool.idle.pop_back();
    --idle_;
    if (is_spent(link, now)) continue;
    if (idempotent || (now - link.idle_since < max_idle_time_unless_idempotent && link.connection->is_quiet())) {
      link.connection->restart_clock(now);
      return std::make_unique<http1::OutgoingRequest>(*this, pool, std::move(link), signal);
    }
  }
  return nullptr;
}

void Client::give_back(Pool& pool, Link link) {
  link.connection->watch(nullptr);
  link.idle_since = link.connection->active_at();
  pool.idle.push_back(std::move(link));
  ++idle_;
  if (idle_ <= max_idle_ && pool.idle.size() <= max_idle_in_pool) return;
  const auto fullest = std::ranges::max_element(pools_, {}, [](const auto& entry) { return entry.second.idle.size(); });
  fullest->second.idle.pop_front();
  --idle_;
}

void Client::look_up(Pool& pool, const std::string& host) {
  pool.resolving = true;
  loop_.reactor().resolve(host, [this, &pool](Result<std::vector<Address>> found) {
    pool.resolving = false;
    // When the look-up fails, the old addresses are still the best guess.
    if (!found) {
      pool.lookup_failure = found.error().message;
    } else if (!std::ranges::is_permutation(*found, pool.addresses)) {
      pool.addresses = std::move(*found);
      idle_ -= pool.idle.size();
      pool.idle.clear();
    }
    pool.resolve_again_at = loop_.now() + (pool.addresses.empty() ? failed_name_lifetime : name_lifetime);
    for (const auto& wake : std::exchange(pool.waiting_for_lookup, {})) wake();
  });
}

io::Task<> Client::await_addresses(Pool& pool, const std::string& host, io::Signal& signal, Duration timeout) {
  if (const auto literal = Address::parse(host)) {
    pool.addresses = {*literal};
    co_return;
  }
  if (loop_.now() < pool.resolve_again_at) co_return;
  if (!pool.resolving) look_up(pool, host);
  pool.waiting_for_lookup.push_back(signal.waker());
  const Time deadline = loop_.now() + (pool.addresses.empty() ? timeout : refresh_timeout);
  while (pool.resolving && !signal.expired(deadline)) co_await signal.wait(deadline);
}

io::Task<Result<std::unique_ptr<ClientStream>>> Client::connect(const Origin& origin, io::Signal& signal,
                                                                Duration timeout) {
  auto& pool = pools_[origin.pool_name];
  const auto& [host, port] = origin.server;
  const auto* tls = origin.tls ? &*origin.tls : nullptr;
  timeout = std::min(timeout, max_connect_time);
  co_await await_addresses(pool, host, signal, timeout);

  std::string failure = concat("its name does not resolve: ", pool.resolving ? "timed out" : pool.lookup_failure);
  const auto addresses = pool.addresses;
  for (const auto& address : addresses) {
    const Time started = loop_.now();
    Link link{std::make_unique<io::Connection>(loop_, address, port, tls, host), started, started};
    auto& connection = *link.connection;
    connection.watch(&signal);
    while (!connection.established() && !connection.input_ended() && !signal.expired(started + timeout)) {
      co_await signal.wait(started + timeout);
    }
    if (connection.established() && !connection.input_ended()) {
      const auto place = std::ranges::find(pool.addresses, address);
      if (place != pool.addresses.end()) std::iter_swap(place, pool.addresses.begin());
      std::unique_ptr<ClientStream> stream =
          std::make_unique<http1::OutgoingRequest>(*this, pool, std::move(link), signal);
      co_return std::move(stream);
    }
    failure = why_not_connected(connection);
  }
  // The name may have moved.
  pool.resolve_again_at = std::min(pool.resolve_again_at, loop_.now() + failed_name_lifetime);
  co_return Error{concat("cannot connect to ", origin.server.text(), ": ", failure)};
}

}  // namespace semel::http
