#pragma once

// The counters' tests run in memory, or on the store whose URL is in SEMEL_COUNTERS.

#include "base/digest.hpp"
#include "semel/redis.hpp"
#include "support.hpp"

namespace semel {

/// With a name that no other limiter has.
inline LimiterOptions on_store(const Clock* clock = nullptr) {
  static const auto store = []() -> std::shared_ptr<CounterStore> {
    const char* url = std::getenv("SEMEL_COUNTERS");
    if (url == nullptr) return nullptr;
    const auto connected = connect_redis(url, {.timeout = 30s});
    if (!connected) throw std::runtime_error(connected.error().message);
    return *connected;
  }();
  return {.clock = clock,
          .store = store,
          .name = std::to_string(random_number()),
          .on_store_failure = OnStoreFailure::deny};
}

/// Polls until the store has answered.
inline Admission::Status decide(Admission& admission) {
  auto status = admission.poll();
  for (; admission.is_asking(); status = admission.poll()) std::this_thread::yield();
  return status;
}

}  // namespace semel
