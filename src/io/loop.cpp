#include "io/loop.hpp"

#include "io/dispatcher.hpp"

namespace semel::io {

Signal::Signal(Loop& loop) : loop_(loop) { loop.signals_.push_back(*this); }

Signal::~Signal() {
  if (self_) *self_ = nullptr;
}

Task<> Signal::sleep_until(Time deadline) {
  while (!expired(deadline)) co_await wait(deadline);
}

void Signal::notify() {
  if (waiter_) std::exchange(waiter_, nullptr).resume();
}

void Signal::notify_soon() {
  deadline_ = Time::min();
  set_timer(deadline_);
}

std::function<void()> Signal::waker() {
  if (!self_) self_ = std::make_shared<Signal*>(this);
  return [&loop = loop_, self = self_] {
    loop.post([self] {
      if (*self != nullptr) (*self)->notify();
    });
  };
}

void Signal::suspend(std::coroutine_handle<> waiter, Time deadline) {
  waiter_ = waiter;
  deadline_ = loop_.phase() == Loop::Phase::aborting ? Time::min() : deadline;
  if (TimerHook::is_linked() && timer_ <= deadline_) return;
  // A timer that is due already still waits for the next turn, so that one coroutine cannot keep the loop to itself.
  set_timer(std::max(deadline_, now() + Duration{1}));
}

void Signal::set_timer(Time at) {
  TimerHook::unlink();
  timer_ = at;
  loop_.timers_.insert(*this);
}

void Signal::on_timer(Time now) {
  TimerHook::unlink();
  if (now >= deadline_) {
    notify();
  } else if (waiter_) {
    suspend(waiter_, deadline_);
  }
}

Loop::Loop(const Platform& platform, FairShare* memory)
    : platform_(platform), reactor_(platform.open_reactor()), dispatcher_(std::make_unique<Dispatcher>(memory)) {}

Loop::~Loop() = default;

void Loop::start() {
  reactor_->start([this] { return take_turn(); });
}

void Loop::post(std::function<void()> work) {
  const std::lock_guard lock(mutex_);
  posted_.push_back(std::move(work));
  // A whole commit's answers cost one wake-up. The lock is still held, because the work may be the loop's last.
  if (!std::exchange(awake_, true)) reactor_->wake();
}

void Loop::enter(Phase phase) {
  post([this, phase] {
    phase_ = std::max(phase_, phase);
    wake_all();
  });
}

std::optional<Time> Loop::take_turn() {
  {
    const std::lock_guard lock(mutex_);
    awake_ = true;
  }
  // Input comes before timers, so that a reply which has arrived is not taken for a time-out.
  dispatcher_->receive();
  run_timers();
  run_posted();
  dispatcher_->send();

  const std::lock_guard lock(mutex_);
  awake_ = !posted_.empty();
  if (!awake_ && phase_ != Phase::serving && signals_.empty()) {
    ended_ = true;
    return std::nullopt;
  }
  if (awake_ || dispatcher_->has_work()) return Time::min();
  return timers_.empty() ? Time::max() : timers_.begin()->timer_;
}

void Loop::run_posted() {
  {
    const std::lock_guard lock(mutex_);
    posted_.swap(running_);
  }
  for (const auto& work : running_) work();
  running_.clear();
}

void Loop::run_timers() {
  const Time began = now();
  while (!timers_.empty() && timers_.begin()->timer_ <= began) timers_.begin()->on_timer(began);
}

// A coroutine that is woken may make and destroy signals, so each goes back to the list before its turn.
void Loop::wake_all() {
  decltype(signals_) asleep;
  asleep.swap(signals_);
  while (!asleep.empty()) {
    auto& signal = asleep.front();
    signals_.splice(signals_.end(), asleep, asleep.begin());
    signal.notify();
  }
}

}  // namespace semel::io
