#pragma once

#include <cstdint>
#include <vector>

#include "semel/clock.hpp"

namespace semel::rules {

/// Whom a record's bytes are counted against. Both are hashes.
struct Writer {
  /// The verified principal, else the client's address; or a webhook's route.
  std::uint64_t caller = 0;
  /// That caller's requests with one method, path and set of headers. It keeps apart those who share an address.
  std::uint64_t flow = 0;
};

/// Shares out a ledger's space. Nobody is refused while it is half empty. After that, a writer may hold only a multiple
/// of what is still free, so the one who fills it is stopped first, and with room left for the others.
class LedgerSpace {
 public:
  enum class Verdict : std::uint8_t { fits, over_share, full };

  /// What the ledger was found to hold, and what it may hold.
  void measured(std::int64_t used, std::int64_t size);
  std::int64_t used() const { return used_; }
  std::int64_t size() const { return size_; }
  bool is_full() const { return free() < least_free; }
  bool is_half_full() const { return used_ > size_ / 2; }

  /// For a new record of `bytes`.
  Verdict judge(const Writer& writer, std::int64_t bytes, Time now) const;
  /// Whether to keep a reply, whose size could not be known when its key was claimed.
  bool takes_reply(const Writer& writer, std::int64_t bytes, Time now) const;
  /// A request that is under way counts towards its writer's share as a small reply, since that would be kept.
  void add_running(const Writer& writer, int requests);
  void add(const Writer& writer, std::int64_t bytes, Duration retention, Time now);

 private:
  /// What a writer holds. It fades over the retention, which gives the true figure for a steady rate.
  struct Holding {
    double bytes = 0;
    Time at;
    Duration retention{1};
    std::int64_t running = 0;

    double left_at(Time now) const;
  };

  static constexpr std::int64_t least_free = 65'536;
  /// Writers that hash alike share a place, which costs an innocent one its turn about once in this many.
  static constexpr std::size_t places = 8'192;

  std::int64_t free() const { return size_ - used_; }
  double held_by(const std::vector<Holding>& holdings, std::uint64_t hash, Time now) const;

  std::int64_t used_ = 0;
  std::int64_t running_ = 0;
  std::int64_t size_ = INT64_MAX;
  std::vector<Holding> callers_{places};
  std::vector<Holding> flows_{places};
};

}  // namespace semel::rules
