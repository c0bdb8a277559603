#pragma once

#include <atomic>
#include <boost/intrusive/list.hpp>
#include <boost/intrusive/set.hpp>
#include <coroutine>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "base/fair_share.hpp"
#include "base/platform.hpp"
#include "io/reactor.hpp"
#include "io/task.hpp"

namespace semel::io {

class Dispatcher;
class Loop;

using AutoUnlink = boost::intrusive::link_mode<boost::intrusive::auto_unlink>;
using UncountedSize = boost::intrusive::constant_time_size<false>;

/// Where one coroutine waits for anything to happen: bytes on any of its connections, a deadline, or another thread.
/// A wake-up says nothing of its cause, so every wait stands in a loop that looks again:
///
///     while (!has_arrived()) {
///       if (signal.expired(deadline)) co_return timed_out;
///       co_await signal.wait(deadline);
///     }
class Signal : public boost::intrusive::list_base_hook<AutoUnlink>, public boost::intrusive::set_base_hook<AutoUnlink> {
 public:
  explicit Signal(Loop& loop);
  ~Signal();
  Signal(const Signal&) = delete;
  Signal& operator=(const Signal&) = delete;

  Loop& loop() const { return loop_; }
  Time now() const;
  /// Whether the deadline has passed. Every deadline has, once the loop is aborting.
  bool expired(Time deadline) const;

  struct [[nodiscard]] Wait : std::suspend_always {
    Signal& signal;
    Time deadline;

    void await_suspend(std::coroutine_handle<> waiter) const { signal.suspend(waiter, deadline); }
  };
  /// Waits for a wake-up, but no longer than until the deadline has expired.
  Wait wait(Time deadline) { return {{}, *this, deadline}; }
  /// Ignores wake-ups, and waits until the deadline has expired.
  Task<> sleep_until(Time deadline);

  /// Resumes the waiter, if there is one. It is for the loop itself, never for a coroutine.
  void notify();
  /// Has the loop's next turn do so. It is for a Watcher.
  void notify_soon();
  /// A function that any thread may call to wake the waiter, also after the Signal is gone.
  std::function<void()> waker();

  bool operator<(const Signal& other) const { return timer_ < other.timer_; }

 private:
  friend class Loop;
  using TimerHook = boost::intrusive::set_base_hook<AutoUnlink>;

  void suspend(std::coroutine_handle<> waiter, Time deadline);
  void set_timer(Time at);
  void on_timer(Time now);

  Loop& loop_;
  std::coroutine_handle<> waiter_;
  Time deadline_;
  /// When the loop will look at `deadline_`. Deadlines mostly move later, and then the timer is left as it is.
  Time timer_;
  /// Made for the first waker.
  std::shared_ptr<Signal*> self_;
};

/// An event loop on a thread of its own. Everything that is given a loop belongs to that thread, and only the calls
/// that say so may come from another.
class Loop {
 public:
  enum class Phase : std::uint8_t {
    serving,
    /// Work under way finishes, and nothing new starts.
    draining,
    /// Every deadline has expired.
    aborting,
  };

  /// Its connections count their buffers in `memory`, if one is given. Both arguments have to outlive it.
  explicit Loop(const Platform& platform, FairShare* memory = nullptr);
  ~Loop();
  Loop(const Loop&) = delete;
  Loop& operator=(const Loop&) = delete;

  /// It runs until it has left `serving` and no Signal is left.
  void start();
  /// Any thread may ask.
  bool has_ended() const { return ended_; }
  /// Blocks until it has ended. Its owner calls this before destroying anything that the loop uses.
  void join() { reactor_->join(); }

  /// Runs `work` on the loop, after the coroutines that are ready now. Any thread may call it.
  void post(std::function<void()> work);

  const Platform& platform() const { return platform_; }
  /// The steady time, by which all deadlines are given.
  Time now() const { return platform_.steady_clock.now(); }
  Time wall_time() const { return platform_.wall_clock.now(); }
  Reactor& reactor() { return *reactor_; }
  Dispatcher& dispatcher() { return *dispatcher_; }

  Phase phase() const { return phase_; }
  /// Moves on to a later phase, and wakes every Signal so that its coroutine sees that. Any thread may call it.
  void enter(Phase phase);

 private:
  friend class Signal;

  std::optional<Time> take_turn();
  void run_posted();
  void run_timers();
  void wake_all();

  const Platform& platform_;
  std::unique_ptr<Reactor> reactor_;
  std::unique_ptr<Dispatcher> dispatcher_;
  Phase phase_ = Phase::serving;
  std::atomic<bool> ended_{false};
  boost::intrusive::list<Signal, UncountedSize> signals_;
  boost::intrusive::multiset<Signal, UncountedSize> timers_;

  std::mutex mutex_;
  std::vector<std::function<void()>> posted_;
  /// Whether the loop will look at `posted_` again without being woken.
  bool awake_ = true;
  std::vector<std::function<void()>> running_;
};

inline Time Signal::now() const { return loop_.now(); }
inline bool Signal::expired(Time deadline) const { return loop_.phase() == Loop::Phase::aborting || now() >= deadline; }

}  // namespace semel::io
