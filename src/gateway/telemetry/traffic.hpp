#pragma once

#include <array>
#include <cstdint>
#include <list>
#include <map>
#include <mutex>
#include <string>
#include <vector>

namespace semel::gateway {

struct Request;

/// What the console shows of recent requests, in constant memory. Thread-safe.
class Traffic {
 public:
  struct Totals {
    std::int64_t admitted = 0;
    std::int64_t limited = 0;
    std::int64_t replayed = 0;
  };
  using Ranking = std::vector<std::pair<std::string, std::int64_t>>;

  /// One thread's part, which no other writes to.
  class Tally {
   public:
    void count(const Request& request);

   private:
    friend class Traffic;

    /// Callers share slots by their hash. Each request of the slot's owner adds to its strength, and each of another
    /// caller takes from it. At zero that caller takes the slot over and counts afresh, so no count is too high.
    struct Slot {
      std::size_t hash = 0;
      std::int64_t count = 0;
      std::int64_t strength = 0;
      std::string caller;
    };
    using Slots = std::array<Slot, 512>;

    std::mutex mutex_;
    Totals totals_;
    Slots busiest_;
    Slots most_refused_;
  };

  Tally& add_tally();

  Totals totals();
  /// Over the present period and the one before.
  Ranking ranking(bool refused);
  void begin_period();

 private:
  using Counts = std::map<std::string, std::int64_t>;

  Counts gather(bool refused, bool clear);

  std::mutex mutex_;
  std::list<Tally> tallies_;
  std::array<Counts, 2> last_period_;
};

}  // namespace semel::gateway
