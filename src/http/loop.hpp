#pragma once

#include <algorithm>
#include <chrono>
#include <coroutine>
#include <cstdint>
#include <functional>
#include <memory>

#include "base/fair_share.hpp"
#include "semel/clock.hpp"

namespace semel::http {

using Instant = std::chrono::steady_clock::time_point;
inline Instant now() { return std::chrono::steady_clock::now(); }

/// An event loop for one thread. Everything in this folder belongs to one loop, and only `post` may be called from
/// another thread.
class Loop {
 public:
  enum class Phase : std::uint8_t {
    serving,
    /// Work under way finishes, and nothing new starts.
    draining,
    /// Every wait times out at once.
    aborting,
  };

  /// Its streams count their buffers in `memory`, if one is given, which has to outlive it.
  explicit Loop(FairShare* memory = nullptr);
  ~Loop();
  Loop(const Loop&) = delete;
  Loop& operator=(const Loop&) = delete;

  /// Returns once the loop has left `serving` and no Signal is left.
  void run();

  /// Runs `work` on the loop, after the events that are ready now.
  void post(std::function<void()> work);
  /// Runs `work` on the loop's second thread, and then resumes `waiter` on the loop.
  void run_aside(std::function<void()> work, std::coroutine_handle<> waiter);

  FairShare* memory() const { return memory_; }

  Phase phase() const { return phase_; }
  /// Wakes every Signal, so that its coroutine sees the new phase.
  void enter(Phase phase);

  struct State;
  State& state() { return *state_; }

 private:
  FairShare* memory_;
  std::unique_ptr<State> state_;
  Phase phase_ = Phase::serving;
};

/// Awaits `work`, which runs on the loop's second thread.
template <class Work>
class [[nodiscard]] Aside : public std::suspend_always {
 public:
  Aside(Loop& loop, const Work& work) : loop_(loop), work_(work) {}

  void await_suspend(std::coroutine_handle<> waiter) const { loop_.run_aside(std::cref(work_), waiter); }

 protected:
  const Work& work() const { return work_; }

 private:
  Loop& loop_;
  const Work& work_;
};

/// Where one coroutine waits for anything to happen: bytes on any of its streams, a deadline, or another thread.
/// A wake-up says nothing of its cause, so the coroutine looks again at whatever it is waiting for.
class Signal {
 public:
  explicit Signal(Loop& loop);
  ~Signal();
  Signal(const Signal&) = delete;
  Signal& operator=(const Signal&) = delete;

  struct [[nodiscard]] Wait {
    Signal& signal;
    Instant deadline;
    bool in_time;

    bool await_ready() const noexcept { return !in_time; }
    void await_suspend(std::coroutine_handle<> waiter) const { signal.suspend(waiter, deadline); }
    bool await_resume() const noexcept { return in_time; }
  };

  /// Gives false, without waiting, if the deadline has already passed.
  Wait wait(Instant deadline) { return {*this, deadline, loop_.phase() != Loop::Phase::aborting && now() < deadline}; }

  /// Waits for at most `interval`, between two looks at something that sends no wake-up. Only `deadline` makes it give
  /// false: a thread that is held up for longer than the interval has not timed out.
  Wait pause(Duration interval, Instant deadline) {
    auto paused = wait(deadline);
    paused.deadline = std::min(deadline, now() + interval);
    return paused;
  }

  /// Resumes the waiter, if there is one. For the loop's own handlers, never for a coroutine.
  void notify();

  /// A function that any thread may call to wake the waiter, also after the Signal is gone.
  std::function<void()> waker();

  Loop& loop() const { return loop_; }

  struct State;

 private:
  void suspend(std::coroutine_handle<> waiter, Instant deadline);

  Loop& loop_;
  std::shared_ptr<State> state_;
};

}  // namespace semel::http
