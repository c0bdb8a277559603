// folly_bucket KEYS QUOTA WINDOW_MS

#include <folly/TokenBucket.h>
#include <folly/concurrency/ConcurrentHashMap.h>

#include "../decisions.hpp"

int main(int count, char** values) {
  const std::vector<std::string> arguments(values, values + count);
  if (count != 4) return 2;
  const double burst = std::stod(arguments[2]);
  const double rate = burst * 1'000 / std::stod(arguments[3]);
  // The map hands out only const values. The bucket is atomic, and kept in the node to spare a pointer to follow.
  struct Entry {
    mutable folly::DynamicTokenBucket bucket;
  };
  folly::ConcurrentHashMap<std::string, Entry> buckets;
  bench::time_decisions(std::stoul(arguments[1]), [&](const std::string& key) {
    const auto found = buckets.find(key);
    if (found != buckets.cend()) return found->second.bucket.consume(1, rate, burst);
    return buckets.try_emplace(key).first->second.bucket.consume(1, rate, burst);
  });
}
