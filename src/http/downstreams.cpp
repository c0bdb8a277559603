#include "http/downstreams.hpp"

#include <bit>
#include <unordered_map>

#include "base/metrics.hpp"

namespace semel::http {
namespace {

using namespace std::chrono_literals;

/// A caller's requests may be this many times the free places, so alone it stops at eight ninths.
constexpr std::int64_t requests_multiple = 8;

/// A slow network makes any client wait for less than this.
constexpr Duration long_stall = 1s;
/// When stalled clients have taken nearly everything, they may be replaced faster than that.
constexpr Duration short_stall = 10ms;
/// A client that is sending a large body pauses for less than this, even from another continent.
constexpr Duration upload_stall = 300ms;
/// A client between two requests, or in a reply, may be silent this many times as long as one that owes a request.
constexpr int resting_allowance = 3;
/// Fewer stalled connections are no crowd, whatever the limit is.
constexpr std::size_t least_crowd = 8;
/// Looking through this many connections costs about as much as accepting a few.
constexpr std::size_t max_cheap_search = 256;
constexpr Duration watch_interval = 50ms;

constexpr metrics::Family evictions{"semel_evictions_total", metrics::Kind::counter,
                                    "Connections that were closed while they waited for their client."};

bool is_in_request(const Downstream& client) { return client.stream != nullptr && client.stream->has_head(); }

bool waits_for_client(const Downstream& client) {
  if (!is_in_request(client) || client.stream->has_responded() || client.connection.is_blocked()) return true;
  return !client.stream->is_complete() && client.connection.input().empty() && !client.connection.input_ended();
}

/// What the client was waited for has come, and the loop has not read it yet.
bool has_just_sent(Downstream& client) {
  const bool has_had_reply = client.stream != nullptr && client.stream->has_responded();
  return !has_had_reply && !client.connection.is_blocked() && client.connection.input().empty() &&
         !client.connection.is_quiet();
}

}  // namespace

Downstreams::Downstreams(io::Loop& loop, Capacity& capacity) : loop_(loop), capacity_(capacity) {
  // An alert on an increase needs the zero before it.
  for (const auto* lacking : {"connections", "requests", "memory"}) series(evictions, {{"for", lacking}});
}

Downstreams::Entry::Entry(Downstreams& owner, Downstream& client) : owner_(owner) {
  auto& capacity = owner.capacity_;
  admitted_ = capacity.is_covered(capacity.excess_connections()) || owner.make_room_for_socket(client.peer.caller);
  // Those who do not even come for their refusal must not keep the listener from accepting.
  auto& refused = owner.refused_;
  if (!admitted_ && std::ssize(refused) > capacity.spare / 2 / capacity.loops) {
    const auto oldest = std::ranges::find(refused, false, [](const Downstream* each) { return each->peer.evicted; });
    if (oldest != refused.end()) owner.evict(**oldest, "connections");
  }
  auto& list = admitted_ ? owner.admitted_ : refused;
  place_ = list.insert(list.end(), &client);
  ++owner.count_;
  if (!owner.watching_) owner.watch();
}

Downstreams::Entry::~Entry() {
  if ((*place_)->peer.evicted) --owner_.capacity_.leaving;
  (admitted_ ? owner_.admitted_ : owner_.refused_).erase(place_);
  --owner_.count_;
  --owner_.capacity_.connections;
}

FairShare::Hold Downstreams::admit_request(CallerHash caller) {
  auto& requests = capacity_.requests;
  const auto fits = [&](std::int64_t beyond_limit) {
    return requests.held_by(caller) < (requests.limit() + beyond_limit - requests.total()) * requests_multiple;
  };
  FairShare::Hold place(requests, caller);
  if (fits(0)) {
    const auto excess = capacity_.excess_sockets();
    // Other connections may be in the middle of closing, for which the spare ones make up.
    if (capacity_.is_covered(excess + 1) || make_room_for_socket(caller) || excess < capacity_.spare) place.set(1);
    return place;
  }
  // A caller who is over its share can only take a place of its own.
  const bool has_free_places = requests.total() < requests.limit();
  const auto holds_place = [&](const Downstream& client) {
    return is_in_request(client) && !client.stream->has_responded() &&
           (!has_free_places || client.peer.caller == caller);
  };
  // The place of a connection that is closed comes free a moment later.
  if (fits(capacity_.spare / 2) && make_room(caller, holds_place, next_request_search_, "requests")) place.set(1);
  return place;
}

bool Downstreams::make_room_for_socket(CallerHash newcomer) {
  return make_room(newcomer, [](const Downstream& /*client*/) { return true; }, next_connection_search_, "connections");
}

std::vector<Downstreams::Stalled> Downstreams::find_stalled(
    const std::function<std::int64_t(const Downstream&)>& weigh) const {
  const Time at = loop_.now();
  std::vector<Stalled> stalled;
  std::unordered_map<CallerHash, std::uint64_t> by_caller;
  for (auto* client : admitted_) {
    const auto weight = client->peer.evicted || !waits_for_client(*client) ? 0 : weigh(*client);
    if (weight == 0) continue;
    by_caller[client->peer.caller] += weight;
    const auto time = at - std::max(client->since, client->connection.progress_at());
    stalled.push_back({client, time, weight});
  }
  for (auto& each : stalled) {
    each.callers_rank = static_cast<int>(std::bit_width(by_caller[each.client->peer.caller])) / 2;
  }
  std::ranges::sort(stalled, std::greater(), [](const Stalled& each) {
    const auto& client = *each.client;
    const bool owes_nothing = (client.has_been_served && client.stream == nullptr) || client.connection.is_blocked();
    const auto time = owes_nothing ? each.time / resting_allowance : each.time;
    return std::tuple(each.callers_rank, static_cast<double>(time.count()) * static_cast<double>(each.weight));
  });
  return stalled;
}

void Downstreams::keep_evictable(std::vector<Stalled>& stalled, CallerHash newcomer) const {
  if (stalled.size() < std::max(least_crowd, admitted_.size() / 32)) {
    std::erase_if(stalled, [](const Stalled& each) { return each.time < long_stall; });
    return;
  }
  // A caller who holds far less is not closed just because the worst one's connections are all new, nor refused.
  const auto least_rank = stalled.front().callers_rank - 1;
  std::erase_if(stalled, [&](const Stalled& each) { return each.callers_rank < least_rank; });
  const auto is_newcomers = [&](const Stalled& each) { return each.client->peer.caller == newcomer; };
  if (least_rank > 0 && std::ranges::none_of(stalled, is_newcomers)) return;
  std::erase_if(stalled, [](const Stalled& each) { return each.time < short_stall; });
}

bool Downstreams::make_room(CallerHash newcomer, const std::function<bool(const Downstream&)>& counts,
                            Time& next_search, std::string_view lacking) {
  const Time began = loop_.now();
  if (began < next_search) return false;
  auto stalled = find_stalled([&](const Downstream& client) { return counts(client) ? 1 : 0; });
  keep_evictable(stalled, newcomer);
  // A search takes time by the number of connections, so it makes room for a part of them, or is not repeated at once.
  std::size_t closed = 0;
  for (const auto& each : stalled) {
    if (closed > admitted_.size() / 64) break;
    if (has_just_sent(*each.client)) continue;
    evict(*each.client, lacking);
    ++closed;
  }
  if (admitted_.size() > max_cheap_search && closed <= admitted_.size() / 128) {
    next_search = loop_.now() + (loop_.now() - began) * 10;
  }
  return closed > 0;
}

void Downstreams::evict(Downstream& client, std::string_view lacking) {
  client.peer.evicted = true;
  ++capacity_.leaving;
  client.connection.stop_reading();
  if (client.connection.unsent() > 0) client.connection.reset();
  client.signal.waker()();
  series(evictions, {{"for", std::string(lacking)}}).add();
  if (throttle_.due()) {
    log::warn(concat("short of ", lacking, ", so a stalled or idle connection from ", client.peer.address_text,
                     " was closed"));
  }
}

io::Detached Downstreams::watch() {
  watching_ = true;
  io::Signal signal(loop_);
  const auto& memory = capacity_.memory;
  const auto held_by = [](const Downstream& client) {
    return static_cast<std::int64_t>(client.peer.held_body_bytes + client.connection.buffer_bytes());
  };
  while (!admitted_.empty() && loop_.phase() != io::Loop::Phase::aborting) {
    co_await signal.wait(loop_.now() + watch_interval);
    // After a reload has lowered the limit, the listener accepts nobody who could set this off.
    if (capacity_.excess_connections() >= capacity_.spare) make_room_for_socket({});
    capacity_.watch_for_rush();
    if (memory.total() <= memory.limit() / 2) continue;
    const bool nearly_gone = memory.total() > memory.limit() / 8 * 7;
    auto stalled = find_stalled(held_by);
    std::erase_if(stalled, [&](const Stalled& each) {
      // An upload can be sent again, whereas a reply that is cut off has had its effect.
      return each.time < (nearly_gone && each.client->peer.held_body_bytes > 0 ? upload_stall : long_stall);
    });
    // Stalled clients may keep a quarter between them.
    auto excess = -memory.limit() / 4 / capacity_.loops;
    for (const auto& each : stalled) excess += each.weight;
    for (auto each = stalled.begin(); excess > 0; ++each) {
      excess -= each->weight;
      evict(*each->client, "memory");
    }
  }
  watching_ = false;
}

}  // namespace semel::http
