#pragma once

#include <list>
#include <vector>

#include "base/log.hpp"
#include "http/capacity.hpp"
#include "http/downstream.hpp"

namespace semel::http {

/// One loop's connections from clients. When connections, requests or memory run short, it closes those that hold them
/// while they wait for their client: first those of the caller who has the most, and of these the longest stalled. So a
/// client that stalls is the one that loses its place, under whatever names it comes.
class Downstreams {
 public:
  /// Keeps a connection among the clients until it is destroyed.
  class Entry {
   public:
    Entry(Downstreams& owner, Downstream& client);
    ~Entry();
    Entry(const Entry&) = delete;
    Entry& operator=(const Entry&) = delete;

    /// Otherwise it is only to be told that there is no room.
    bool admitted() const { return admitted_; }

   private:
    Downstreams& owner_;
    bool admitted_;
    std::list<Downstream*>::iterator place_;
  };

  Downstreams(io::Loop& loop, Capacity& capacity);

  io::Loop& loop() const { return loop_; }
  Capacity& capacity() const { return capacity_; }

  /// Of its connections. Any thread may ask.
  std::int64_t count() const { return count_; }

  /// A place for one of this caller's requests. It holds nothing if the caller has had its share.
  FairShare::Hold admit_request(CallerHash caller);

 private:
  struct Stalled {
    Downstream* client;
    Duration time;
    /// What closing it would free.
    std::int64_t weight;
    /// The order of size of all the weight that its caller has stalled.
    int callers_rank = 0;
  };

  /// The connections that wait for their client, and of which `weigh` says more than 0. The worst is first.
  std::vector<Stalled> find_stalled(const std::function<std::int64_t(const Downstream&)>& weigh) const;
  bool make_room_for_socket(CallerHash newcomer);
  /// Leaves those of them that may be closed in favour of this caller.
  void keep_evictable(std::vector<Stalled>& stalled, CallerHash newcomer) const;
  /// Closes a few of the connections that `counts` accepts. False if none has been stalled for long enough.
  bool make_room(CallerHash newcomer, const std::function<bool(const Downstream&)>& counts, Time& next_search,
                 std::string_view lacking);
  void evict(Downstream& client, std::string_view lacking);
  io::Detached watch();

  io::Loop& loop_;
  Capacity& capacity_;
  std::list<Downstream*> admitted_;
  /// The oldest is first.
  std::list<Downstream*> refused_;
  std::atomic<std::int64_t> count_{0};
  Time next_connection_search_;
  Time next_request_search_;
  bool watching_ = false;
  log::Throttle throttle_;
};

}  // namespace semel::http
