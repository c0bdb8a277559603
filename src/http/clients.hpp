#pragma once

#include <list>
#include <mutex>
#include <vector>

#include "base/log.hpp"
#include "http/exchange.hpp"
#include "http/listener.hpp"

namespace semel::http {

/// What the connections of one listener share, over all its loops. Thread-safe.
struct Capacity {
  /// `spare` more connections than the limit can be open, while they are told that there is no room.
  Capacity(std::int64_t loop_count, std::int64_t spare_connections) : loops(loop_count), spare(spare_connections) {}

  /// For a listener. `take` gets each connection once it has been counted.
  Reception reception(std::function<void(const Accepted&)> take);

  /// How many sockets are in use or spoken for, beyond the most. It is below zero while there is room.
  std::int64_t excess_sockets() const { return connections + requests.total() - max_sockets; }
  std::int64_t excess_connections() const { return std::max(connections - max_connections, excess_sockets()); }

  /// Whether an excess will be gone once the evicted have left. Otherwise a burst would evict again for each newcomer.
  bool is_covered(std::int64_t excess) const { return excess <= leaving; }

  /// From a rush of bodies until they have gone, what they free leaves the process.
  void watch_for_rush();

  const std::int64_t loops;
  const std::int64_t spare;
  std::atomic<std::int64_t> connections{0};
  /// Those of them that have been evicted, and will be closed in a moment.
  std::atomic<std::int64_t> leaving{0};
  std::atomic<std::int64_t> max_connections{0};
  /// For the connections, and for one to an upstream beside each request.
  std::atomic<std::int64_t> max_sockets{INT64_MAX};
  /// Those under way.
  FairShare requests;
  /// Of bodies and buffers.
  FairShare memory;
  std::atomic<bool> in_rush{false};
  /// Keeps the allocator's mode in step with `in_rush`.
  std::mutex rush_mutex;
  /// See gateway::BufferShare.
  std::atomic<bool> memory_overdrawn{false};
  /// What replies hold while they wait for more.
  std::atomic<std::int64_t> paused_memory{0};
};

CallerHash hash_caller(std::string_view name);
CallerHash hash_caller(const Address& address);

/// One loop's connections from clients. When connections, requests or memory run short, it closes those that hold them
/// while they wait for their client: first those of the caller who has the most, and of these the longest stalled. So a
/// client that stalls is the one that loses its place, under whatever names it comes.
class Clients {
 public:
  /// Keeps a connection among the clients until it is destroyed.
  class Entry {
   public:
    Entry(Clients& clients, Client& client);
    ~Entry();
    Entry(const Entry&) = delete;
    Entry& operator=(const Entry&) = delete;

    /// Otherwise it is only to be told that there is no room.
    bool admitted() const { return admitted_; }

   private:
    Clients& clients_;
    bool admitted_;
    std::list<Client*>::iterator place_;
  };

  Clients(Loop& loop, Capacity& capacity);

  Loop& loop() const { return loop_; }
  Capacity& capacity() const { return capacity_; }

  /// Of its connections. Any thread may ask.
  std::int64_t count() const { return count_; }

  /// A place for one of this caller's requests. It holds nothing if the caller has had its share.
  FairShare::Hold admit_request(CallerHash caller);

 private:
  struct Stalled {
    Client* client;
    Duration time;
    /// What closing it would free.
    std::int64_t weight;
    /// The order of size of all the weight that its caller has stalled.
    int callers_rank = 0;
  };

  /// The connections that wait for their client, and of which `weigh` says more than 0. The worst is first.
  std::vector<Stalled> find_stalled(const std::function<std::int64_t(const Client&)>& weigh) const;
  bool make_room_for_socket(CallerHash newcomer);
  /// Leaves those of them that may be closed in favour of this caller.
  void keep_evictable(std::vector<Stalled>& stalled, CallerHash newcomer) const;
  /// Closes a few of the connections that `counts` accepts. False if none has been stalled for long enough.
  bool make_room(CallerHash newcomer, const std::function<bool(const Client&)>& counts, Instant& next_search,
                 std::string_view lacking);
  void evict(Client& client, std::string_view lacking);
  Detached watch();

  Loop& loop_;
  Capacity& capacity_;
  std::list<Client*> admitted_;
  /// The oldest is first.
  std::list<Client*> refused_;
  std::atomic<std::int64_t> count_{0};
  Instant next_connection_search_;
  Instant next_request_search_;
  bool watching_ = false;
  log::Throttle throttle_;
};

}  // namespace semel::http
