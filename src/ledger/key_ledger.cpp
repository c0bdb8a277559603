#include "ledger/key_ledger.hpp"

#include <algorithm>
#include <boost/unordered/unordered_flat_map.hpp>

#include "base/digest.hpp"
#include "base/log.hpp"

namespace semel::ledger {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t max_batch_claims = 1'024;
constexpr std::int64_t reap_batch = 500;
constexpr Duration reap_interval = 1s;

template <class T>
void move_to_end(std::vector<T>& from, std::vector<T>& to) {
  to.insert(to.end(), from.begin(), from.end());
  from.clear();
}

/// As many from the front as one commit should write.
template <class T>
std::span<T* const> within_budget(const std::vector<T*>& all, const auto& size_of) {
  std::size_t count = 0;
  for (std::size_t bytes = 0; count < all.size() && bytes < KeyStore::max_batch_bytes; ++count)
    bytes += size_of(*all[count]);
  return std::span(all).first(count);
}

// The operation's owner may free it as soon as it hears, so the function cannot run from inside it.
void finish(Operation& operation) { std::exchange(operation.done, nullptr)(); }

template <class T>
void refuse_all(std::vector<T*>& operations) {
  for (auto* operation : std::exchange(operations, {})) {
    operation->failure = Error{"too much is waiting for the ledger"};
    finish(*operation);
  }
}

}  // namespace

class KeyLedger::Upkeep {
 public:
  Upkeep(KeyStore& store, const Clock& clock) : store_(store), clock_(clock) {}

  void note(Claim& claim, Time claimed_at) {
    if (claim.failure) return report(*claim.failure);
    if (!claim.found) {
      const Time due = claimed_at + claim.lease / 3;
      held_[claim.attempt.id] = {{claim.attempt, claim.lease}, due};
      next_renewal_ = std::min(next_renewal_, due);
      ++claimed_since_reap_;
      return;
    }
    // While the ledger takes no writes, leases lapse. A request that is still ours has no unknown outcome for that.
    const auto same_key = [&](const auto& entry) {
      return entry.second.renewal.attempt.digest == claim.attempt.digest;
    };
    if (claim.found->state == rules::KeyState::unknown && std::ranges::any_of(held_, same_key)) {
      claim.found->state = rules::KeyState::running;
    }
  }
  void drop(const Attempt& attempt) { held_.erase(attempt.id); }

  /// Does what is due, and says how long until more is.
  Duration run() {
    const Time now = clock_.now();
    if (now >= next_renewal_) renew(now);
    if (now >= next_reap_ || (behind_ && claimed_since_reap_ >= reap_batch)) reap(now);
    return std::min(next_renewal_, next_reap_) - now;
  }

  void report(const Error& error) {
    if (throttle_.due()) log::error("ledger: " + error.message);
  }

 private:
  struct Held {
    Renewal renewal;
    Time due;
  };

  /// A backlog takes a tenth of the thread's time, or what it needs to keep up with new keys.
  void reap(Time now) {
    const auto reaped = store_.reap(reap_batch);
    if (!reaped) report(reaped.error());
    behind_ = reaped && *reaped >= reap_batch;
    claimed_since_reap_ = 0;
    next_reap_ = clock_.now() + (behind_ ? std::min(reap_interval, (clock_.now() - now) * 9) : reap_interval);
  }

  void renew(Time now) {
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
    if (renewals.empty()) return;
    if (const auto renewed = store_.renew(renewals); !renewed) report(renewed.error());
  }

  KeyStore& store_;
  const Clock& clock_;
  boost::unordered_flat_map<std::int64_t, Held> held_;
  Time next_renewal_ = Time::max();
  Time next_reap_;
  bool behind_ = false;
  std::int64_t claimed_since_reap_ = 0;
  log::Throttle throttle_;
};

KeyLedger::KeyLedger(std::unique_ptr<KeyStore> store, const Clock& clock)
    : store_(std::move(store)), clock_(clock), thread_([this] { run(); }) {}

KeyLedger::~KeyLedger() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  arrived_.notify_one();
  thread_.join();
}

void KeyLedger::submit(Batch& batch) {
  {
    const std::lock_guard lock(mutex_);
    move_to_end(batch.settlements, queued_.settlements);
    if (queued_.claims.size() < max_queued_claims) move_to_end(batch.claims, queued_.claims);
    if (queued_.events.size() < max_queued_claims) move_to_end(batch.events, queued_.events);
  }
  arrived_.notify_one();
  if (!batch.claims.empty()) refuse_all(batch.claims);
  if (!batch.events.empty()) refuse_all(batch.events);
}

bool KeyLedger::take(Batch& batch, Duration patience) {
  std::unique_lock lock(mutex_);
  if (batch.empty()) arrived_.wait_for(lock, patience, [&] { return stopping_ || !queued_.empty(); });
  move_to_end(queued_.settlements, batch.settlements);
  if (batch.claims.empty()) std::swap(queued_.claims, batch.claims);
  if (batch.events.empty()) std::swap(queued_.events, batch.events);
  return !stopping_ || !batch.empty();
}

void KeyLedger::run() {
  Upkeep upkeep(*store_, clock_);
  Batch batch;
  while (take(batch, upkeep.run())) {
    if (!batch.settlements.empty() || !batch.claims.empty()) apply(batch, upkeep);
    if (!batch.events.empty()) accept(batch.events, upkeep);
  }
}

void KeyLedger::accept(std::vector<Event*>& events, Upkeep& upkeep) {
  const auto taken =
      within_budget(events, [](const Event& event) { return event.head.size() + event.message.payload.size(); });
  const auto stored = store_->accept(taken);
  if (!stored) upkeep.report(stored.error());
  for (auto* event : taken) {
    if (!stored) event->failure = stored.error();
    finish(*event);
  }
  events.erase(events.begin(), events.begin() + std::ssize(taken));
}

void KeyLedger::apply(Batch& batch, Upkeep& upkeep) {
  const Time started = clock_.now();
  const auto settlements = within_budget(
      batch.settlements, [](const Settlement& each) { return each.reply.headers.size() + each.reply.body.size(); });
  const auto claims = std::span(batch.claims).first(std::min(batch.claims.size(), max_batch_claims));
  store_->apply(settlements, claims);
  for (auto* settlement : settlements) {
    if (settlement->failure) upkeep.report(*settlement->failure);
    if (settlement->ends_attempt()) upkeep.drop(settlement->attempt);
    finish(*settlement);
  }
  batch.settlements.erase(batch.settlements.begin(), batch.settlements.begin() + std::ssize(settlements));
  for (auto*& claim : claims) {
    if (std::exchange(claim->deferred, false)) continue;
    upkeep.note(*claim, started);
    finish(*std::exchange(claim, nullptr));
  }
  std::erase(batch.claims, nullptr);
}

Attempt make_attempt(const rules::KeyDigest& digest) { return {digest, random_number()}; }

}  // namespace semel::ledger
