#include "http/loop.hpp"

#include <boost/asio/basic_waitable_timer.hpp>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/post.hpp>

#include "http/asio.hpp"

namespace semel::http {

struct Signal::State : SignalLink, std::enable_shared_from_this<State> {
  using Steady = std::chrono::steady_clock;

  explicit State(asio::io_context& io) : timer(io.get_executor()) {}

  void resume() {
    if (waiter) std::exchange(waiter, nullptr).resume();
  }

  // Deadlines mostly move later, so the timer is left as it is and looks at the real deadline when it fires.
  void arm() {
    if (deadline >= armed_for) return;
    armed_for = deadline;
    timer.expires_at(deadline);
    timer.async_wait([self = shared_from_this()](ErrorCode cancelled) {
      if (cancelled) return;
      self->armed_for = Instant::max();
      if (now() >= self->deadline) {
        self->resume();
      } else if (self->waiter) {
        self->arm();
      }
    });
  }

  asio::basic_waitable_timer<Steady, asio::wait_traits<Steady>, Executor> timer;
  std::coroutine_handle<> waiter;
  Instant deadline;
  Instant armed_for = Instant::max();
};

namespace {

void stop_if_finished(Loop& loop) {
  if (loop.phase() != Loop::Phase::serving && loop.state().signals.empty()) loop.state().io.stop();
}

}  // namespace

void Turn::add(List& list, std::shared_ptr<Participant> connection) {
  list.push_back(std::move(connection));
  if (!std::exchange(scheduled_, true)) asio::post(io_, [this] { run(); });
}

void Turn::run() {
  for (const auto& reader : readers_) reader->wake_coroutine();
  // A write that fails wakes a coroutine, which may add to the list.
  for (std::size_t i = 0; i < writers_.size(); ++i) writers_[i]->send_output();  // NOLINT(modernize-loop-convert)
  writers_.clear();
  for (auto& reader : readers_) {
    auto& connection = *reader;
    connection.read_again(std::move(reader));
  }
  readers_.clear();
  scheduled_ = false;
}

Loop::Loop(FairShare* memory) : memory_(memory), state_(std::make_unique<State>()) {}
Loop::~Loop() = default;

void Loop::run() {
  const auto work = asio::make_work_guard(state_->io);
  state_->io.run();
}

void Loop::post(std::function<void()> work) {
  auto& state = *state_;
  const std::lock_guard lock(state.posted_mutex);
  state.posted.push_back(std::move(work));
  // A whole commit's answers cost one wake-up.
  if (state.posted.size() > 1) return;
  asio::post(state.io, [&state] {
    {
      const std::lock_guard again(state.posted_mutex);
      state.posted.swap(state.running);
    }
    for (const auto& each : state.running) each();
    state.running.clear();
  });
}

void Loop::run_aside(std::function<void()> work, std::coroutine_handle<> waiter) {
  const auto run = [this, job = std::move(work), waiter] {
    job();
    post([waiter] { waiter.resume(); });
  };
  try {
    asio::post(state_->aside ? *state_->aside : state_->aside.emplace(1), run);
  } catch (const boost::system::system_error&) {
    // The process may start no more threads.
    run();
  }
}

void Loop::enter(Phase phase) {
  phase_ = phase;
  std::vector<std::shared_ptr<Signal::State>> waiting;
  for (auto& link : state_->signals) waiting.push_back(static_cast<Signal::State&>(link).shared_from_this());
  for (const auto& signal : waiting) signal->resume();
  stop_if_finished(*this);
}

Signal::Signal(Loop& loop) : loop_(loop), state_(std::make_shared<State>(loop.state().io)) {
  loop.state().signals.push_back(*state_);
}

// NOLINTNEXTLINE(bugprone-exception-escape): cancelling a timer cannot fail.
Signal::~Signal() {
  auto& signals = loop_.state().signals;
  signals.erase(signals.iterator_to(*state_));
  state_->timer.cancel();
  stop_if_finished(loop_);
}

void Signal::notify() { state_->resume(); }

std::function<void()> Signal::waker() {
  return [&loop = loop_, state = std::weak_ptr(state_)] {
    loop.post([state] {
      if (const auto alive = state.lock()) alive->resume();
    });
  };
}

void Signal::suspend(std::coroutine_handle<> waiter, Instant deadline) {
  state_->waiter = waiter;
  state_->deadline = deadline;
  state_->arm();
}

}  // namespace semel::http
