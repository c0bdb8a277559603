#include "base/worker.hpp"

#include <condition_variable>
#include <mutex>
#include <thread>
#include <utility>

namespace semel {
namespace {

class ThreadWorker final : public Worker {
 public:
  explicit ThreadWorker(Step step) : step_(std::move(step)), thread_([this] { run(); }) {}

  ~ThreadWorker() override {
    {
      const std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    changed_.notify_one();
    thread_.join();
  }
  ThreadWorker(const ThreadWorker&) = delete;
  ThreadWorker& operator=(const ThreadWorker&) = delete;

  void wake() override {
    {
      const std::lock_guard lock(mutex_);
      woken_ = true;
    }
    changed_.notify_one();
  }

 private:
  void run() {
    bool goes_on = true;
    while (goes_on) goes_on = rest(step_());
  }

  /// False if the worker is to stop.
  bool rest(Duration longest) {
    constexpr Duration longest_wait = std::chrono::hours{24};
    std::unique_lock lock(mutex_);
    const bool has_more = longest <= Duration::zero();
    if (!has_more) changed_.wait_for(lock, std::min(longest, longest_wait), [this] { return woken_ || stopping_; });
    const bool was_woken = std::exchange(woken_, false);
    return has_more || was_woken || !stopping_;
  }

  Step step_;
  std::mutex mutex_;
  std::condition_variable changed_;
  bool woken_ = false;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace

std::unique_ptr<Worker> start_thread(Worker::Step step) { return std::make_unique<ThreadWorker>(std::move(step)); }

}  // namespace semel
