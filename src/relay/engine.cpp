#include "relay/engine.hpp"

#include "base/text.hpp"
#include "ledger/session.hpp"

namespace semel::relay {
namespace {

using Phase = io::Loop::Phase;

constexpr Duration pause_after_failure = std::chrono::milliseconds{200};
constexpr Duration stray_interval = std::chrono::seconds{30};
constexpr Duration timing_check_interval = std::chrono::seconds{5};

}  // namespace

Engine::Engine(const Platform& platform, Ledger ledger, Targets targets, Bounds bounds)
    : bounds_(bounds),
      beat_offset_(static_cast<std::uint32_t>(platform.random_number())),
      loop_(platform),
      ledger_(std::move(ledger)) {
  loop_.post([this, first = std::move(targets)] {
    adopt(first);
    run();
  });
  loop_.start();
}

Engine::~Engine() {
  loop_.enter(Phase::aborting);
  loop_.join();
}

void Engine::use(Targets targets) {
  loop_.post([this, next = std::move(targets)] { adopt(next); });
}

void Engine::adopt(const Targets& targets) {
  for (auto& [name, courier] : couriers_) courier.retire();
  for (const auto& target : targets) {
    couriers_.try_emplace(target->settings.name, loop_, client_, target, beat_offset_, [this] { wake(); })
        .first->second.use(target);
  }
  wake();
}

// Each destination with work gets an equal part, and one part is kept for the next that has some.
void Engine::share_out() {
  std::int64_t busy = 0;
  // A payload is taken whole even if it is larger than its destination's part. That must not cost the others theirs.
  constexpr int overshoot = 3;
  Bounds free{bounds_.attempts, bounds_.bytes * overshoot};
  for (const auto& [name, courier] : couriers_) {
    busy += courier.idle() ? 0 : 1;
    free.attempts -= courier.sending();
    free.bytes -= courier.held_bytes();
  }
  const auto parts = std::min(busy + 1, std::max<std::int64_t>(1, std::ssize(couriers_)));
  for (auto& [name, courier] : couriers_) {
    // All the idle ones could find messages in the same turn.
    const auto bytes = std::max<std::int64_t>(1, bounds_.bytes / (courier.idle() ? std::ssize(couriers_) : parts));
    const auto part = std::max<std::int64_t>(1, bounds_.attempts / parts);
    const auto window = std::min(part, courier.sending() + std::max<std::int64_t>(0, free.attempts));
    courier.set_share({window, std::min(bytes, courier.held_bytes() + free.bytes)});
    if (!courier.idle()) free.attempts -= std::max<std::int64_t>(0, courier.window() - courier.sending());
  }
}

ledger::OutboxRecords& Engine::outbox() { return *ledger_.session().outbox; }

void Engine::wake() {
  if (waker_ && !std::exchange(woken_, true)) waker_();
}

io::Detached Engine::run() {
  io::Signal signal(loop_);
  waker_ = signal.waker();
  std::vector<ledger::Round> rounds;
  Time next_stray_check;
  Time next_timing_check;
  while (true) {
    woken_ = false;
    const bool stopping = loop_.phase() != Phase::serving;
    const Time now = loop_.now();
    if (now >= next_stray_check) {
      if (!stopping) report_strays();
      next_stray_check = now + stray_interval;
    }
    if (now >= next_timing_check) {
      if (!stopping) correct_timings();
      next_timing_check = now + timing_check_interval;
    }
    std::erase_if(couriers_, [](const auto& entry) { return entry.second.retired() && entry.second.idle(); });
    if (stopping && couriers_.empty()) break;

    Time next = std::min(next_stray_check, next_timing_check);
    rounds.clear();
    share_out();
    for (auto& [name, courier] : couriers_) {
      if (stopping) courier.retire();
      courier.dispatch();
      if (auto round = courier.begin_round(now)) rounds.push_back(std::move(*round));
      next = std::min(next, courier.due_at());
    }
    if (rounds.empty()) {
      co_await signal.wait(next);
    } else if (!co_await commit_rounds(rounds)) {
      // Reports that cannot be stored cost only a repeated delivery, which is no reason to keep a stop waiting.
      if (stopping && std::ranges::none_of(couriers_, [](const auto& entry) { return entry.second.sending() > 0; })) {
        break;
      }
      co_await signal.sleep_until(loop_.now() + pause_after_failure);
    }
  }
}

io::Task<bool> Engine::commit_rounds(std::vector<ledger::Round>& rounds) {
  const Time began = loop_.now();
  Result<> result;
  const auto commit = [&] { result = guarded([&] { outbox().turn(rounds, loop_.platform().random_number()); }); };
  co_await on_ledger_.run(commit);
  if (!result && throttle_.due()) log::error("relay: " + result.error().message);
  for (auto& round : rounds) {
    auto& courier = couriers_.at(round.destination);
    const bool succeeded = result && !round.locked_out;
    courier.end_round(std::move(round), succeeded, began);
  }
  co_return static_cast<bool>(result);
}

void Engine::report_strays() {
  std::vector<std::string> known;
  known.reserve(couriers_.size());
  for (const auto& [name, courier] : couriers_) known.push_back(name);
  on_ledger_.start([this, known = std::move(known)] {
    auto names = guarded([&] { return outbox().destinations(); });
    if (!names) return;
    std::erase_if(*names, [&](const std::string& name) { return std::ranges::binary_search(known, name); });
    if (names->empty()) return;
    log::warn(concat("messages wait for the destination \"", names->front(), "\"",
                     names->size() > 1 ? concat(" and ", names->size() - 1, " more") : "",
                     ", which these settings do not have"));
  });
}

// A failure is not logged: a lock is met again at the next look, and the turns report any other cause.
void Engine::correct_timings() {
  if (couriers_.empty()) return;
  Duration lease{};
  for (const auto& [name, courier] : couriers_) lease = std::max(lease, courier.lease());
  on_ledger_.start([this, lease] {
    const Time began = loop_.now();
    if (began < timings_rest_until_) return;
    const auto next = guarded([&] { return outbox().correct_timings(timings_corrected_to_, lease); });
    if (next) timings_corrected_to_ = *next;
    // Dead rows can make the walk slow, and then it gets a smaller part of the time.
    constexpr Duration longest_rest = std::chrono::minutes{1};
    timings_rest_until_ = began + std::min(longest_rest, (loop_.now() - began) * 40);
  });
}

}  // namespace semel::relay
