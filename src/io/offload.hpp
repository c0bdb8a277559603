#pragma once

#include <deque>

#include "io/loop.hpp"

namespace semel::io {

/// Runs a loop's blocking jobs on a worker, one after the other, so that the loop goes on meanwhile. It has to be
/// destroyed before the loop, and then finishes what is queued.
class Offload {
 public:
  explicit Offload(Loop& loop);

  /// For a job that nobody awaits.
  void start(std::function<void()> job);

  struct [[nodiscard]] Job : std::suspend_always {
    Offload& offload;
    std::function<void()> work;

    void await_suspend(std::coroutine_handle<> waiter) const;
  };
  /// The coroutine goes on, on the loop, once `work` has run. It has to hold a Signal, so that the loop waits for it.
  template <class Work>
  Job run(const Work& work) {
    return {{}, *this, std::cref(work)};
  }

 private:
  Duration run_next();

  Loop& loop_;
  std::mutex mutex_;
  std::deque<std::function<void()>> jobs_;
  std::unique_ptr<Worker> worker_;
};

}  // namespace semel::io
