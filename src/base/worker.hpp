#pragma once

#include <functional>
#include <memory>

#include "semel/clock.hpp"

namespace semel {

/// Runs blocking work, one step at a time, apart from every event loop.
class Worker {
 public:
  /// Does some of the work, and says how long to rest before the next step. It says zero while there is more to do.
  using Step = std::function<Duration()>;
  static constexpr Duration until_woken = Duration::max();

  /// Waits until a step has asked for a rest, and nothing has woken the worker since that step began.
  virtual ~Worker() = default;

  /// Has another step begin soon. Any thread may call it.
  virtual void wake() = 0;
};

/// A worker on a thread of its own. Its first step begins at once.
std::unique_ptr<Worker> start_thread(Worker::Step step);

}  // namespace semel
