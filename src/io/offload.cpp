#include "io/offload.hpp"

namespace semel::io {

Offload::Offload(Loop& loop) : loop_(loop), worker_(loop.platform().start_worker([this] { return run_next(); })) {}

void Offload::start(std::function<void()> job) {
  {
    const std::lock_guard lock(mutex_);
    jobs_.push_back(std::move(job));
  }
  worker_->wake();
}

void Offload::Job::await_suspend(std::coroutine_handle<> waiter) const {
  offload.start([job = work, &loop = offload.loop_, waiter] {
    job();
    loop.post([waiter] { waiter.resume(); });
  });
}

Duration Offload::run_next() {
  std::unique_lock lock(mutex_);
  if (jobs_.empty()) return Worker::until_woken;
  const auto job = std::move(jobs_.front());
  jobs_.pop_front();
  lock.unlock();
  job();
  return Duration::zero();
}

}  // namespace semel::io
