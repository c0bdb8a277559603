#pragma once

#include <mutex>

#include "base/fair_share.hpp"
#include "io/listener.hpp"

namespace semel::http {

/// What the connections of one listener share, over all its loops. Thread-safe.
struct Capacity {
  /// `spare` more connections than the limit can be open, while they are told that there is no room.
  Capacity(std::int64_t loop_count, std::int64_t spare_connections, std::int64_t random_number)
      : loops(loop_count), spare(spare_connections), secret(static_cast<std::uint64_t>(random_number) | 1) {}

  CallerHash hash_caller(std::string_view name) const;
  CallerHash hash_caller(const Address& address) const;

  /// For a listener. `take` gets each connection once it has been counted.
  io::Listener::Handlers counting(std::function<void(const io::Accepted&)> take);

  /// How many sockets are in use or spoken for, beyond the most. It is below zero while there is room.
  std::int64_t excess_sockets() const { return connections + requests.total() - max_sockets; }
  std::int64_t excess_connections() const { return std::max(connections - max_connections, excess_sockets()); }

  /// Whether an excess will be gone once the evicted have left. Otherwise a burst would evict again for each newcomer.
  bool is_covered(std::int64_t excess) const { return excess <= leaving; }

  /// From a rush of bodies until they have gone, what they free leaves the process.
  void watch_for_rush();

  const std::int64_t loops;
  const std::int64_t spare;
  const std::uint64_t secret;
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

}  // namespace semel::http
