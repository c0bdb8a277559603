#include "ledger/upkeep.hpp"

#include <algorithm>
#include <boost/unordered/unordered_flat_map.hpp>

#include "base/metrics.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "rules/clock_watch.hpp"

namespace semel::ledger {
namespace {

using namespace std::chrono_literals;
using SpaceVerdict = rules::LedgerSpace::Verdict;

constexpr std::int64_t reap_batch = 500;
constexpr Duration reap_interval = 1s;
/// The space is measured after each of these while anything is written, and otherwise after the longest.
constexpr Duration measure_interval = 1s;
constexpr Duration longest_measure_interval = 10s;
/// A record's own columns and its entries in the indexes.
constexpr std::size_t record_overhead = 200;

constexpr metrics::Family dropped_replies{"semel_replies_not_kept_total", metrics::Kind::counter,
                                          "Replies that were passed on but not stored, for lack of ledger space."};

std::size_t stored_size(const Claim& claim) {
  const auto& [tenant, principal, use_case, key] = claim.scope;
  return record_overhead + tenant.size() + principal.size() + use_case.size() + key.size() + claim.request.size() +
         claim.fingerprint.size();
}

std::size_t stored_size(const Event& event) {
  return (2 * record_overhead) + event.head.size() + event.message.payload.size();
}

}  // namespace

/// The claims that this process holds.
class Upkeep::Leases {
 public:
  void hold(const Claim& claim, Time claimed_at) {
    const Time due = claimed_at + claim.lease / 3;
    held_[claim.attempt.id] = {{claim.attempt, claim.lease}, due};
    next_renewal_ = std::min(next_renewal_, due);
  }
  /// False if it was not held.
  bool drop(const Attempt& attempt) { return held_.erase(attempt.id) > 0; }
  bool holds(const rules::KeyDigest& digest) const {
    return std::ranges::any_of(held_, [&](const auto& entry) { return entry.second.renewal.attempt.digest == digest; });
  }

  Time next_renewal() const { return next_renewal_; }
  void make_all_due(Time at) {
    for (auto& [id, held] : held_) held.due = std::min(held.due, at);
    next_renewal_ = std::min(next_renewal_, at);
  }

  std::vector<Renewal> take_due(Time now) {
    std::vector<Renewal> renewals;
    next_renewal_ = Time::max();
    for (auto& [id, held] : held_) {
      // Those that are nearly due come along, so that a lease's time holds only a few of these commits.
      if (held.due - held.renewal.lease / 6 <= now) {
        renewals.push_back(held.renewal);
        held.due = now + held.renewal.lease / 3;
      }
      next_renewal_ = std::min(next_renewal_, held.due);
    }
    return renewals;
  }

 private:
  struct Held {
    Renewal renewal;
    Time due;
  };

  boost::unordered_flat_map<std::int64_t, Held> held_;
  Time next_renewal_ = Time::max();
};

Upkeep::Upkeep(KeyStore& store, const Clock& clock, LedgerStatus& status)
    : store_(store), clock_(clock), status_(status), leases_(std::make_unique<Leases>()) {
  series(dropped_replies);
}

Upkeep::~Upkeep() = default;

// Each is judged as if those before it had taken their keys.
void Upkeep::admit(std::span<Claim* const> claims, Time now) {
  for (auto* claim : claims) {
    claim->space = space_.judge(claim->writer, static_cast<std::int64_t>(stored_size(*claim)), now);
    if (claim->may_take()) space_.add_running(claim->writer, 1);
  }
  for (const auto* claim : claims) {
    if (claim->may_take()) space_.add_running(claim->writer, -1);
  }
}

void Upkeep::admit(Settlement& settlement, Time now) const {
  const auto bytes = static_cast<std::int64_t>(settlement.reply_bytes());
  settlement.drops_body =
      settlement.resolution == rules::Resolution::finished && !space_.takes_reply(settlement.writer, bytes, now);
}

bool Upkeep::admit(Event& event) {
  const auto verdict = space_.judge(event.writer, static_cast<std::int64_t>(stored_size(event)), clock_.now());
  if (verdict != SpaceVerdict::fits) refuse(event, verdict, event.message.destination);
  return verdict == SpaceVerdict::fits;
}

void Upkeep::note(Claim& claim, Time started) {
  if (claim.failure) {
    report(*claim.failure);
    return;
  }
  if (claim.found) {
    // While the ledger takes no writes, leases lapse. A request that is still ours has no unknown outcome for that.
    if (claim.found->state == rules::KeyState::unknown && leases_->holds(claim.attempt.digest)) {
      claim.found->state = rules::KeyState::running;
    }
  } else if (claim.may_take()) {
    leases_->hold(claim, started);
    space_.add_running(claim.writer, 1);
    count(claim, stored_size(claim), started);
    ++claimed_since_reap_;
  } else if (!claim.only_looks) {
    refuse(claim, claim.space, claim.request);
  }
}

void Upkeep::note(const Settlement& settlement, Time started) {
  if (settlement.failure) {
    report(*settlement.failure);
    return;
  }
  if (!rules::ends_attempt(settlement.result)) return;
  if (leases_->drop(settlement.attempt)) space_.add_running(settlement.writer, -1);
  count(settlement,
        settlement.result == rules::SettleResult::receipt_found
            ? settlement.receipt.size()
            : settlement.headers.size() + settlement.stored_body().size(),
        started);
  if (!settlement.drops_body) return;
  series(dropped_replies).add();
  if (space_throttle_.due()) {
    log::warn(concat("ledger: it is short of space, so a reply of ", format_size(std::ssize(settlement.body)),
                     " was passed on but not kept"));
  }
}

void Upkeep::note(const Event& event) {
  if (event.failure) {
    report(*event.failure);
    return;
  }
  if (!event.known_variant) count(event, stored_size(event), clock_.now());
}

void Upkeep::count(const Operation& operation, std::size_t bytes, Time now) {
  space_.add(operation.writer, static_cast<std::int64_t>(bytes), operation.retention, now);
  written_since_measure_ += static_cast<std::int64_t>(bytes);
}

void Upkeep::refuse(Operation& operation, SpaceVerdict verdict, std::string_view what) {
  operation.failure = Error{"it has no space"};
  operation.over_share = verdict == SpaceVerdict::over_share;
  if (!space_throttle_.due()) return;
  const auto state = concat("ledger: ", format_size(space_.used()), " of ", format_size(space_.size()), " are used, ");
  const auto* advice = "; raise max_ledger_size, give its volume more room, or shorten the retention";
  if (operation.over_share) {
    log::warn(concat(state, "so the caller who holds the most is refused, on ", what, advice));
  } else {
    log::error(concat(state, "so new keys and webhooks are refused", advice));
  }
}

void Upkeep::report(const Error& error) {
  status_.failed_at = clock_.now();
  // A full disk is one cause.
  ++written_since_measure_;
  if (failure_throttle_.due()) log::error("ledger: " + error.message);
}

void Upkeep::log_failure(const Error& error) {
  // A lock is in the way for a moment, as a rule. If it stays, requests report it.
  if (error.kind != Error::Kind::conflict && failure_throttle_.due()) log::error("ledger: " + error.message);
}

Duration Upkeep::run() {
  const Time now = clock_.now();
  watch_clock();
  if (now >= leases_->next_renewal()) {
    const auto renewals = leases_->take_due(now);
    if (const auto renewed = renewals.empty() ? Result<>() : store_.renew(renewals); !renewed) {
      log_failure(renewed.error());
      if (renewed.error().kind == Error::Kind::conflict) leases_->make_all_due(clock_.now() + 50ms);
    }
  }
  const bool changes = written_since_measure_ > 0 || space_.is_half_full();
  // Other instances write too, so it looks again before much of what was free can have gone.
  const bool wrote_much =
      written_since_measure_ > std::max<std::int64_t>(1 << 20, (space_.size() - space_.used()) / 16);
  if (wrote_much || now >= measured_at_ + (changes ? measure_interval : longest_measure_interval)) measure(now);
  if (now >= next_reap_ || (behind_ && claimed_since_reap_ >= reap_batch)) reap(now);
  return std::min(leases_->next_renewal(), next_reap_) - now;
}

/// A backlog takes a tenth of the thread's time, or what it needs to keep up with new keys. It takes half if the
/// space is short, and nearly all if its records are large. Whatever waits is committed between any two batches.
void Upkeep::reap(Time now) {
  const auto reaped = store_.reap(reap_batch, space_.is_half_full());
  if (!reaped) log_failure(reaped.error());
  const bool large = reaped && reaped->bytes >= KeyStore::max_reaped_bytes;
  behind_ = large || (reaped && reaped->records >= reap_batch);
  claimed_since_reap_ = 0;
  const Time ended = clock_.now();
  const auto took = ended - now;
  const auto rest = large ? took / 10 : took * (space_.is_half_full() ? 1 : 9);
  next_reap_ = ended + (behind_ ? std::min(reap_interval, rest) : reap_interval);
}

void Upkeep::measure(Time now) {
  measured_at_ = now;
  written_since_measure_ = 0;
  const auto use = store_.measure();
  if (!use) {
    log_failure(use.error());
    return;
  }
  const std::int64_t setting = status_.max_size;
  auto size = setting > 0 ? setting : LedgerStatus::default_size;
  if (use->room) size = std::min(setting > 0 ? setting : INT64_MAX, use->used + *use->room);
  space_.measured(use->used, size);
  status_.used_bytes = use->used;
  status_.size_bytes = size;
  status_.full = space_.is_full();
}

void Upkeep::watch_clock() {
  const Duration step = store_.clock_step();
  const Duration known = status_.clock_step;
  const bool ended = step == Duration::zero() && known != Duration::zero();
  if (!ended && std::chrono::abs(step - known) <= rules::ClockWatch::tolerance) return;
  status_.clock_step = step;
  leases_->make_all_due(clock_.now());
  if (ended) {
    log::info("ledger: its clock is trusted again");
    return;
  }
  log::warn(concat("ledger: its clock is ",
                   format_duration(std::chrono::round<std::chrono::seconds>(std::chrono::abs(step))),
                   step > Duration::zero() ? " ahead of" : " behind",
                   " what was expected; no record expires early for that. Check how the machines keep their time"));
}

}  // namespace semel::ledger
