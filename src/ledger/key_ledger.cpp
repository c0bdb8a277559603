#include "ledger/key_ledger.hpp"

#include <algorithm>

namespace semel::ledger {
namespace {

constexpr std::size_t max_batch_claims = 1'024;
/// A commit takes this much of small operations, and as much of large ones, so that those hold up no small one.
constexpr std::size_t max_batch_bytes = std::size_t{8} << 20;
constexpr std::size_t max_small_bytes = 65'536;

template <class T>
void move_to_end(std::vector<T>& from, std::vector<T>& to) {
  to.insert(to.end(), from.begin(), from.end());
  from.clear();
}

/// Takes out of `waiting` as many as one commit should read or write.
template <class T>
std::vector<T*> take_batch(std::vector<T*>& waiting, std::size_t most, const auto& size_of) {
  std::vector<T*> batch;
  batch.reserve(std::min(most, waiting.size()));
  std::size_t small_bytes = 0;
  std::size_t large_bytes = 0;
  for (auto*& operation : waiting) {
    if (batch.size() == most) break;
    const std::size_t size = size_of(*operation);
    auto& bytes = size <= max_small_bytes ? small_bytes : large_bytes;
    if (bytes >= max_batch_bytes) continue;
    bytes += size;
    batch.push_back(std::exchange(operation, nullptr));
  }
  std::erase(waiting, nullptr);
  return batch;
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

KeyLedger::KeyLedger(std::unique_ptr<KeyStore> store, const Platform& platform, std::int64_t max_size)
    : store_(std::move(store)),
      clock_(platform.steady_clock),
      status_{.max_size = max_size},
      upkeep_(*store_, clock_, status_),
      worker_(platform.start_worker([this] { return step(); })) {}

KeyLedger::~KeyLedger() { stopping_ = true; }

void KeyLedger::submit(Batch& batch) {
  const Time deadline = clock_.now() + max_wait;
  for (auto* settlement : batch.settlements) settlement->deadline = deadline;
  for (auto* claim : batch.claims) claim->deadline = deadline;
  for (auto* event : batch.events) event->deadline = deadline;
  {
    const std::lock_guard lock(mutex_);
    move_to_end(batch.settlements, queued_.settlements);
    if (taken_count_ + queued_.claims.size() + queued_.events.size() < max_waiting) {
      move_to_end(batch.claims, queued_.claims);
      move_to_end(batch.events, queued_.events);
    }
  }
  worker_->wake();
  if (!batch.claims.empty()) refuse_all(batch.claims);
  if (!batch.events.empty()) refuse_all(batch.events);
}

Duration KeyLedger::step() {
  const Duration until_upkeep = stopping_ ? Worker::until_woken : upkeep_.run();
  take_queued();
  if (taken_.empty()) return until_upkeep;
  refuse_late(clock_.now());
  if (!taken_.settlements.empty() || !taken_.claims.empty()) apply();
  if (!taken_.events.empty()) accept();
  return Duration::zero();
}

void KeyLedger::take_queued() {
  const std::lock_guard lock(mutex_);
  move_to_end(queued_.settlements, taken_.settlements);
  move_to_end(queued_.claims, taken_.claims);
  move_to_end(queued_.events, taken_.events);
  taken_count_ = taken_.claims.size() + taken_.events.size();
}

void KeyLedger::refuse_late(Time now) {
  const auto refuse_if_late = [&](Operation* operation) {
    if (now < operation->deadline) return false;
    operation->failure = Error{"it is locked or too slow: a request has waited for it for 3s"};
    upkeep_.report(*operation->failure);
    finish(*operation);
    return true;
  };
  std::erase_if(taken_.claims, refuse_if_late);
  std::erase_if(taken_.events, refuse_if_late);
}

bool KeyLedger::goes_again(Operation& operation) const {
  if (std::exchange(operation.deferred, false)) return true;
  const bool locked_out = operation.failure && operation.failure->kind == Error::Kind::conflict;
  if (!locked_out || clock_.now() >= operation.deadline) return false;
  operation.failure.reset();
  return true;
}

void KeyLedger::accept() {
  auto events = take_batch(taken_.events, SIZE_MAX,
                           [](const Event& event) { return event.head.size() + event.message.payload.size(); });
  std::erase_if(events, [&](Event* event) {
    if (upkeep_.admit(*event)) return false;
    finish(*event);
    return true;
  });
  if (events.empty()) return;
  const auto stored = store_->accept(events);
  for (auto* event : events) {
    if (!stored) event->failure = stored.error();
    if (goes_again(*event)) {
      taken_.events.push_back(event);
      continue;
    }
    upkeep_.note(*event);
    finish(*event);
  }
}

void KeyLedger::apply() {
  const Time started = clock_.now();
  const auto settlements =
      take_batch(taken_.settlements, SIZE_MAX, [](const Settlement& each) { return each.reply_bytes(); });
  const auto claims =
      take_batch(taken_.claims, max_batch_claims, [](const Claim& each) { return each.max_body_bytes; });
  for (auto* settlement : settlements) upkeep_.admit(*settlement, started);
  upkeep_.admit(claims, started);
  store_->apply(settlements, claims);
  for (auto* settlement : settlements) {
    if (goes_again(*settlement)) {
      taken_.settlements.push_back(settlement);
      continue;
    }
    upkeep_.note(*settlement, started);
    finish(*settlement);
  }
  for (auto* claim : claims) {
    if (goes_again(*claim)) {
      taken_.claims.push_back(claim);
      continue;
    }
    upkeep_.note(*claim, started);
    finish(*claim);
  }
}

}  // namespace semel::ledger
