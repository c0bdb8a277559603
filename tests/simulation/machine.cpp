#include "simulation/machine.hpp"

#include "base/assert.hpp"

namespace semel::simulation {
namespace {

using namespace std::chrono_literals;

/// Stands in for a thread. It runs `body` a moment after it is woken, and at the time that `body` last gave.
class SimulatedThread : public std::enable_shared_from_this<SimulatedThread> {
 public:
  struct Options {
    Duration longest_delay;
    bool is_worker;
  };

  SimulatedThread(Machine& machine, Options options) : machine_(machine), options_(options) {}

  void start(std::function<Time()> body) {
    body_ = std::move(body);
    wake();
  }
  void stop() { body_ = nullptr; }
  bool is_woken() const { return is_woken_; }

  void wake() {
    if (!body_ || std::exchange(is_woken_, true)) return;
    auto& scheduler = machine_.world().scheduler;
    run_at(scheduler.now() + scheduler.random.between(1us, options_.longest_delay));
  }

 private:
  void run_at(Time time) {
    machine_.world().scheduler.at(time, [self = shared_from_this()] { self->run(); });
  }

  void run() {
    if (!body_) return;
    const Time now = machine_.world().now();
    const Time frozen_until = std::max(machine_.frozen_until, options_.is_worker ? machine_.workers_frozen_until : now);
    if (frozen_until > now) {
      run_at(frozen_until);
      return;
    }
    is_woken_ = false;
    const Time next = body_();
    if (next <= now) {
      wake();
    } else if (next < alarm_) {
      alarm_ = next;
      machine_.world().scheduler.at(next, [self = shared_from_this(), next] { self->ring(next); });
    }
  }

  void ring(Time set_for) {
    if (set_for != alarm_) return;
    alarm_ = Time::max();
    wake();
  }

  Machine& machine_;
  Options options_;
  std::function<Time()> body_;
  bool is_woken_ = false;
  Time alarm_ = Time::max();
};

/// Lets the rest of the world go on until a thread has ended.
void await_thread(World& world, const std::function<bool()>& has_ended) {
  assert_that(world.scheduler.run_until(has_ended, world.now() + 1min), "a thread that is told to stop does stop");
}

class SimulatedWorker final : public Worker {
 public:
  SimulatedWorker(Machine& machine, Step step)
      : world_(machine.world()),
        thread_(std::make_shared<SimulatedThread>(machine, SimulatedThread::Options{world_.longest_work, true})) {
    thread_->start([this, each = std::move(step)] {
      const Duration rest = each();
      return rest == until_woken ? Time::max() : world_.now() + rest;
    });
  }
  ~SimulatedWorker() override {
    await_thread(world_, [this] { return !thread_->is_woken(); });
    thread_->stop();
  }
  SimulatedWorker(const SimulatedWorker&) = delete;
  SimulatedWorker& operator=(const SimulatedWorker&) = delete;

  void wake() override { thread_->wake(); }

 private:
  World& world_;
  std::shared_ptr<SimulatedThread> thread_;
};

class SimulatedReactor final : public io::Reactor {
 public:
  explicit SimulatedReactor(Machine& machine)
      : machine_(machine),
        world_(machine.world()),
        thread_(std::make_shared<SimulatedThread>(machine, SimulatedThread::Options{200us, false})) {}
  ~SimulatedReactor() override { thread_->stop(); }
  SimulatedReactor(const SimulatedReactor&) = delete;
  SimulatedReactor& operator=(const SimulatedReactor&) = delete;

  void start(Turn turn) override {
    is_running_ = true;
    thread_->start([this, each = std::move(turn)] { return is_running_ ? take_turn(each) : Time::max(); });
  }
  void wake() override { thread_->wake(); }
  void join() override {
    await_thread(world_, [this] { return !is_running_; });
  }

  Result<std::unique_ptr<io::ListeningSocket>> listen(const HostPort& address, io::Watcher& watcher) override {
    return world_.network.listen(machine_.host(), address.port, notifier(watcher));
  }
  std::unique_ptr<io::Socket> adopt(const io::Accepted& accepted, io::Watcher& watcher) override {
    return world_.network.adopt(*machine_.host(), accepted, notifier(watcher));
  }
  std::unique_ptr<io::Socket> connect(const Address& address, std::uint16_t port, io::Watcher& watcher) override {
    return world_.network.connect(machine_.host(), address, port, notifier(watcher));
  }

  void resolve(const std::string& host, Resolved done) override {
    const Time answer_at = world_.now() + world_.scheduler.random.of_any_order(100us, 200ms);
    lookups_.emplace(answer_at, std::pair(host, std::move(done)));
  }

 private:
  Network::Notify notifier(io::Watcher& watcher) {
    return [this, &watcher] {
      watcher.on_ready();
      thread_->wake();
    };
  }

  /// Gives the world's time for the next turn.
  Time take_turn(const Turn& turn) {
    while (!lookups_.empty() && lookups_.begin()->first <= world_.now()) {
      const auto lookup = lookups_.extract(lookups_.begin());
      const auto& [host, done] = lookup.mapped();
      if (world_.now() < world_.names_fail_until) {
        done(Error{"the name server is down"});
      } else {
        done(std::vector{world_.names.at(host)});
      }
    }
    const auto deadline = turn();
    is_running_ = deadline.has_value();
    if (!deadline) return Time::max();
    const Time steady_now = machine_.platform().steady_clock.now();
    const Time next = world_.now() + (std::clamp(*deadline, steady_now, steady_now + 1h) - steady_now);
    return lookups_.empty() ? next : std::min(next, lookups_.begin()->first);
  }

  Machine& machine_;
  World& world_;
  std::shared_ptr<SimulatedThread> thread_;
  std::multimap<Time, std::pair<std::string, Resolved>> lookups_;
  bool is_running_ = false;
};

}  // namespace

Machine::Machine(World& world, const Address& address)
    : world_(world),
      host_(std::make_shared<Network::Host>(Network::Host{.address = address})),
      platform_{wall_clock_,
                steady_clock_,
                [] { return Resources{.cpus = 2, .descriptors = 65'536, .memory_bytes = std::int64_t{4} << 30}; },
                [&world] { return static_cast<std::int64_t>(world.scheduler.random.next()); },
                [this](Worker::Step step) { return std::make_unique<SimulatedWorker>(*this, std::move(step)); },
                [this] { return std::make_unique<SimulatedReactor>(*this); }} {}

Machine::~Machine() { crash(false); }

void Machine::crash(bool loses_power) { world_.network.take_down(*host_, loses_power); }

}  // namespace semel::simulation
