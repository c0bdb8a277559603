#include "relay/courier.hpp"

#include <cmath>

#include "base/text.hpp"
#include "counters/await_admission.hpp"

namespace semel::relay {
namespace {

using ledger::Report;

/// A producer's commit sends no signal, because NOTIFY would take a lock for the whole database server.
constexpr Duration poll_interval = std::chrono::milliseconds{20};
/// A destination that has had no message for this long is asked for at every second poll.
constexpr Duration quiet_after = std::chrono::seconds{1};
/// It holds as many messages beyond its window as it gets through in about this time, so a slow one holds none.
constexpr Duration prefetch_time = std::chrono::milliseconds{40};
constexpr double max_prefetched = 640;
constexpr Duration longest_lock_pause = std::chrono::seconds{2};
constexpr Duration longest_between_full_scans = std::chrono::seconds{5};
/// A message that has to wait for longer is not held meanwhile, so an operator or a reload can still change its fate.
constexpr Duration longest_limit_wait = std::chrono::seconds{1};

constexpr metrics::Family attempts{"semel_outbox_attempts_total", metrics::Kind::counter,
                                   "Attempts to deliver a message or a webhook."};
constexpr metrics::Family known_already{"semel_outbox_duplicates_total", metrics::Kind::counter,
                                        "Attempts that the recipient answered with Idempotent-Replayed."};
constexpr metrics::Family attempt_times{"semel_outbox_attempt_duration_seconds", metrics::Kind::histogram,
                                        "How long attempts took."};

/// All of a process's destinations keep one beat, so that one query asks for them all. Each process has its own offset.
Time next_beat(Time now, Duration interval, Duration offset) {
  return now + interval - (now.time_since_epoch() + offset) % interval;
}

}  // namespace

Courier::Counts::Counts(const std::string& destination)
    : delivered(series(attempts, {{"destination", destination}, {"result", "delivered"}})),
      failed(series(attempts, {{"destination", destination}, {"result", "failed"}})),
      dead(series(attempts, {{"destination", destination}, {"result", "dead"}})),
      duplicates(series(known_already, {{"destination", destination}})),
      durations(series(attempt_times, {{"destination", destination}})) {}

Courier::Courier(io::Loop& loop, http::Client& client, std::shared_ptr<const Target> target, Duration beat_offset,
                 std::function<void()> wake)
    : loop_(loop),
      client_(client),
      target_(std::move(target)),
      beat_offset_(beat_offset),
      wake_(std::move(wake)),
      pace_(target_->settings.concurrency) {}

void Courier::use(std::shared_ptr<const Target> target) {
  const auto& settings = target->settings;
  if (settings.url != target_->settings.url || settings.concurrency != target_->settings.concurrency) {
    pace_ = rules::Pace(settings.concurrency);
  }
  target_ = std::move(target);
  retired_ = false;
}

void Courier::retire() {
  retired_ = true;
  give_back_waiting();
}

void Courier::give_back_waiting() {
  for (; !waiting_.empty(); waiting_.pop_front()) give_back(waiting_.front().delivery);
}

int Courier::room(Time now) {
  recently_ended_ *= std::exp(-std::chrono::duration<double>(now - std::exchange(faded_at_, now)) / prefetch_time);
  if (retired_ || held_bytes_ >= share_.bytes || pace_.next_start() > now + poll_interval * 2) return 0;
  // A recipient that is being spared gets one message at a time, so that other relays can have the rest.
  const bool spared = pace_.next_start() > now;
  const auto most =
      spared ? std::ssize(sending_) + 1 : window() + static_cast<int>(std::min(recently_ended_, max_prefetched));
  return static_cast<int>(std::max<std::ptrdiff_t>(0, most - std::ssize(waiting_) - std::ssize(sending_)));
}

std::optional<ledger::Round> Courier::begin_round(Time now) {
  if (now < locked_until_) return std::nullopt;
  ledger::Round round{.lease = lease(), .wanted = room(now), .wanted_bytes = share_.bytes - held_bytes_};
  // While it has plenty to send, one larger commit later costs less than a small one now.
  const bool plenty = std::ssize(waiting_) > round.wanted && std::ssize(waiting_) > std::ssize(reports_);
  const bool urgent = !plenty && (!reports_.empty() || (more_due_ && round.wanted > 0));
  if (now < next_poll_ && !urgent) return std::nullopt;
  if (!idle()) busy_at_ = now;
  next_poll_ = next_beat(now, now - busy_at_ < quiet_after ? poll_interval : poll_interval * 2, beat_offset_);

  round.reports = std::exchange(reports_, {});
  for (auto* list : {&waiting_, &sending_}) {
    for (auto& held : *list) {
      held.renewing = held.leased_until - now < round.lease * 2 / 3;
      if (held.renewing) {
        round.reports.push_back({held.delivery.number, held.delivery.holder, Report::Kind::renew, round.lease});
      }
    }
  }
  if (round.reports.empty() && round.wanted == 0) return std::nullopt;
  round.destination = target_->settings.name;
  round.from = round.next_from = now >= next_full_scan_ ? Time{} : from_;
  return round;
}

void Courier::end_round(ledger::Round round, bool succeeded, Time began) {
  lock_pause_ = round.locked_out ? std::clamp(lock_pause_ * 2, poll_interval, longest_lock_pause) : Duration{};
  if (round.locked_out) {
    locked_until_ = next_poll_ = loop_.now() + lock_pause_;
    if (lock_pause_ == longest_lock_pause && throttle_.due()) {
      log::warn(
          concat("destination ", round.destination, ": another transaction keeps it locked, so its messages wait"));
    }
    // A stop or a reload does not wait for the lock. What is not reported is sent again when its lease has lapsed.
    if (retired_) return;
  }
  if (!succeeded) {
    std::ranges::copy_if(round.reports, std::back_inserter(reports_),
                         [](const Report& each) { return each.kind != Report::Kind::renew; });
    return;
  }
  const Time now = loop_.now();
  for (auto* list : {&waiting_, &sending_}) {
    for (auto& held : *list) {
      // A lease that had lapsed may be another relay's by now.
      if (std::exchange(held.renewing, false) && held.leased_until > now) held.leased_until = began + round.lease;
    }
  }
  // Only a scan from the start finds a message that committed late. Dead rows make that scan slow, so what it takes
  // beyond the quickest round gets a tenth of a busy relay's time, and next to none of an idle one's.
  quickest_round_ = std::min(quickest_round_, now - began);
  const int share = round.reports.empty() && round.claimed.empty() ? 200 : 10;
  if (round.from == Time{} && round.wanted > 0) {
    next_full_scan_ = now + std::min(longest_between_full_scans, (now - began - quickest_round_) * share);
  }
  from_ = round.next_from;
  if (round.wanted > 0) more_due_ = round.more;
  for (auto& delivery : round.claimed) {
    held_bytes_ += std::ssize(delivery.payload);
    waiting_.push_back({std::move(delivery), began + round.lease});
  }
  if (retired_) retire();
}

bool Courier::may_start(Time now) const {
  return !waiting_.empty() && sending() < window() && now >= pace_.next_start();
}

void Courier::dispatch() {
  if (pace_.next_start() > loop_.now() + poll_interval * 2) give_back_waiting();
  while (may_start(loop_.now())) work();
}

Time Courier::due_at() const {
  const bool held_back = !waiting_.empty() && sending() < window();
  return held_back ? std::min(next_poll_, pace_.next_start()) : next_poll_;
}

io::Detached Courier::work() {
  io::Signal signal(loop_);
  for (Time now = loop_.now(); may_start(now); now = loop_.now()) {
    sending_.splice(sending_.begin(), waiting_, waiting_.begin());
    const auto held = sending_.begin();
    const auto target = target_;
    pace_.start(now);
    Admission admission;
    bool admitted = target->settings.limits.empty();
    if (!admitted) admitted = co_await await_limits(*target, admission, signal);
    if (admitted && target == target_ && held->leased_until > loop_.now()) {
      const Time began = loop_.now();
      auto result = co_await deliver(client_, signal, *target, held->delivery);
      counts_.durations.observe(loop_.now() - began);
      conclude(*target, held->delivery, std::move(result));
    } else {
      if (!admitted && !retired_) pace_.pause(loop_.now() + longest_limit_wait / 2);
      give_back(held->delivery);
    }
    sending_.erase(held);
  }
}

io::Task<bool> Courier::await_limits(const Target& target, Admission& admission, io::Signal& signal) {
  for (const auto& [limiter, key] : target.settings.limits) admission.add({*limiter, key, 1, longest_limit_wait});
  admission.on_turn(signal.waker());
  auto status = admission.poll();
  const auto stops = [this] { return retired_ || loop_.phase() != io::Loop::Phase::serving; };
  if (status == Admission::Status::waiting) status = co_await counters::await_admission(admission, signal, stops);
  co_return status == Admission::Status::admitted;
}

void Courier::conclude(const Target& target, const ledger::Delivery& delivery, DeliveryResult result) {
  if (result.status == 0 && loop_.phase() == io::Loop::Phase::aborting) {
    give_back(delivery);
    return;
  }
  pace_.end(result.status, result.retry_after, loop_.now());
  recently_ended_ += 1;
  if (result.duplicate) counts_.duplicates.add();
  if (result.status / 100 == 2) {
    counts_.delivered.add();
    report(delivery, {.kind = Report::Kind::delivered, .status = result.status});
    return;
  }

  const auto delay = rules::delay_after_failure(target.settings.retry, delivery.failures, result.status,
                                                result.retry_after, loop_.platform().random_number());
  (delay ? counts_.failed : counts_.dead).add();
  if (throttle_.due()) {
    log::warn(concat("destination ", target.settings.name, ": ", delivery.id,
                     delay ? " failed: " : " is a dead letter: ",
                     result.status != 0 ? concat("it answered ", result.status) : result.error));
  }
  report(delivery, {.kind = delay ? Report::Kind::failed : Report::Kind::dead,
                    .delay = delay.value_or(Duration{}),
                    .status = result.status,
                    .error = std::move(result.error)});
}

void Courier::give_back(const ledger::Delivery& delivery) { report(delivery, {.kind = Report::Kind::untried}); }

void Courier::report(const ledger::Delivery& delivery, Report report) {
  report.number = delivery.number;
  report.holder = delivery.holder;
  reports_.push_back(std::move(report));
  held_bytes_ -= std::ssize(delivery.payload);
  wake_();
}

}  // namespace semel::relay
