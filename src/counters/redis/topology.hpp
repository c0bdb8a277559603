#pragma once

#include "counters/redis/link.hpp"

namespace semel::counters::redis {

struct SlotRange {
  std::size_t first = 0;
  std::size_t last = slot_count - 1;
  HostPort server;
};

/// Finds out which server has which slots, from the sentinels or the cluster. One thread at a time may use it.
class Topology {
 public:
  explicit Topology(const Config& config) : config_(config), informants_(config.seeds) {}

  /// Blocks, and throws a Failure if no server can tell.
  std::vector<SlotRange> discover();

 private:
  std::vector<SlotRange> ask_sentinel();
  std::vector<SlotRange> ask_cluster();

  const Config& config_;
  /// The first is the one that `link_` leads to.
  std::vector<HostPort> informants_;
  std::optional<Link> link_;
};

}  // namespace semel::counters::redis
