#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "semel/limiter.hpp"

namespace semel {

struct RedisOptions {
  /// Starts every key.
  std::string prefix = "semel:";
  /// How long a silent server is waited for. After that, decisions do without it until it answers again.
  Duration timeout = std::chrono::milliseconds{250};
  /// How soon the slots of a process that died come back, where a `concurrent` limit has no lease time of its own.
  /// The store renews such leases until they are released.
  Duration lease = std::chrono::seconds{10};
  /// A PEM file of authorities; empty for the system's.
  std::string ca_file{};
  /// Gives a store even if Redis is away for now; `on_store_failure` decides until it is back. What waiting cannot
  /// mend, such as a wrong password, still fails.
  bool may_start_without = false;

  bool operator==(const RedisOptions&) const = default;
};

/// Counters on Redis or Valkey, for LimiterOptions::store. It blocks until it has made one decision there, and fails if
/// it cannot, unless `may_start_without` is set. Later failures mend by themselves. The store runs a thread for each
/// server, and two more.
Result<std::shared_ptr<CounterStore>> connect_redis(std::string_view url, const RedisOptions& options = {});

}  // namespace semel
