#pragma once

#include <deque>
#include <list>

#include "base/log.hpp"
#include "base/metrics.hpp"
#include "relay/deliver.hpp"
#include "rules/retries.hpp"

namespace semel::relay {

/// What all of a relay's destinations may have together, or one's share of that.
struct Bounds {
  /// Under way. It keeps as many idle connections.
  std::int64_t attempts = 16'384;
  /// Of payloads.
  std::int64_t bytes = std::int64_t{64} << 20;
};

/// The messages that one relay holds for one destination, and their attempts. It belongs to the relay's loop.
class Courier {
 public:
  /// `wake` tells the relay that there is something to report, or room for more.
  Courier(io::Loop& loop, http::Client& client, std::shared_ptr<const Target> target, Duration beat_offset,
          std::function<void()> wake);

  void use(std::shared_ptr<const Target> target);
  /// Gives back what it has not begun, and takes no more.
  void retire();
  bool retired() const { return retired_; }
  std::int64_t sending() const { return std::ssize(sending_); }
  std::int64_t held_bytes() const { return held_bytes_; }
  Duration lease() const { return target_->settings.lease; }
  void set_share(Bounds share) { share_ = share; }
  /// How many attempts may be under way.
  std::int64_t window() const { return std::min<std::int64_t>(pace_.window(), share_.attempts); }
  bool idle() const { return sending_.empty() && waiting_.empty() && reports_.empty(); }

  /// What it has to tell and to ask the ledger, if anything.
  std::optional<ledger::Round> begin_round(Time now);
  /// `began` is the time given to `begin_round`.
  void end_round(ledger::Round round, bool succeeded, Time began);

  /// Starts the attempts that may start.
  void dispatch();
  /// When it next has something to do, unless it wakes the relay before.
  Time due_at() const;

 private:
  struct Held {
    ledger::Delivery delivery;
    Time leased_until;
    bool renewing = false;
  };

  struct Counts {
    explicit Counts(const std::string& destination);

    metrics::Series& delivered;
    metrics::Series& failed;
    metrics::Series& dead;
    metrics::Series& duplicates;
    metrics::Series& durations;
  };

  bool may_start(Time now) const;
  io::Detached work();
  io::Task<bool> await_limits(const Target& target, Admission& admission, io::Signal& signal);
  void conclude(const Target& target, const ledger::Delivery& delivery, DeliveryResult result);
  void give_back(const ledger::Delivery& delivery);
  void give_back_waiting();
  void report(const ledger::Delivery& delivery, ledger::Report report);
  int room(Time now);

  io::Loop& loop_;
  http::Client& client_;
  std::shared_ptr<const Target> target_;
  Duration beat_offset_;
  std::function<void()> wake_;
  rules::Pace pace_;
  Counts counts_{target_->settings.name};
  std::list<Held> waiting_;
  std::list<Held> sending_;
  std::vector<ledger::Report> reports_;
  std::int64_t held_bytes_ = 0;
  bool retired_ = false;

  Bounds share_;
  /// After the destination was found locked, it is left alone until then, and for twice as long the next time.
  Time locked_until_;
  Duration lock_pause_{};
  Time next_poll_;
  Time busy_at_;
  bool more_due_ = false;
  /// Attempts that ended lately; it fades with time.
  double recently_ended_ = 0;
  Time faded_at_;
  Time from_;
  Time next_full_scan_;
  Duration quickest_round_ = Duration::max();
  log::Throttle throttle_;
};

}  // namespace semel::relay
