#include "gateway/server.hpp"

#include <sched.h>
#include <unistd.h>

#include <thread>

#include "base/file.hpp"
#include "base/text.hpp"
#include "counters/store.hpp"
#include "gateway/gateway.hpp"

namespace semel::gateway {
namespace {

using Phase = http::Loop::Phase;

/// This many connections past the limit are told so. Any more are closed unanswered.
constexpr std::size_t max_refused_connections = 1'024;

/// Those it may run on, or fewer if its container has a quota.
std::int64_t usable_cpus() {
  cpu_set_t allowed;
  std::int64_t cpus = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  if (const auto text = read_file("/sys/fs/cgroup/cpu.max", 64)) {
    std::string_view rest = *text;
    const auto quota = to_integer(cut(rest, ' '));
    const auto period = to_integer(cut(rest, '\n'));
    if (quota > 0 && period > 0) cpus = std::min(cpus, (*quota + *period - 1) / *period);
  }
  return cpus;
}

}  // namespace

class Server::Worker {
 public:
  explicit Worker(Server& server) : server_(server), gateway_(loop_, *server.common_, server.plan_) {}

  http::Loop& loop() { return loop_; }
  Gateway& gateway() { return gateway_; }

  void start() {
    ++server_.running_workers_;
    thread_ = std::thread([this] {
      counters::at_end_of_turn = [this](std::function<void()> work) { loop_.post(std::move(work)); };
      loop_.run();
      --server_.running_workers_;
    });
  }
  void join() { thread_.join(); }

  void enter(Phase phase) {
    loop_.post([this, phase] { loop_.enter(std::max(phase, loop_.phase())); });
  }

  http::Detached serve(http::Accepted accepted) {
    const auto open = ++server_.common_->connections;
    const auto most = gateway_.plan()->settings.max_connections;
    if (open > most + max_refused_connections) {
      close(accepted.socket);
    } else {
      co_await http::serve(loop_, accepted, gateway_, open <= most);
    }
    --server_.common_->connections;
  }

 private:
  Server& server_;
  http::Loop loop_;
  Gateway gateway_;
  std::thread thread_;
};

Result<> Server::check(config::Settings settings) {
  const auto plan = Plan::build(std::move(settings), nullptr, nullptr, Plan::Use::checking);
  return plan ? Result<>() : plan.error();
}

Result<std::unique_ptr<Server>> Server::start(config::Settings settings, std::shared_ptr<CounterStore> counters,
                                              ledger::KeyLedger& ledger) {
  auto plan = Plan::build(std::move(settings), std::move(counters), nullptr);
  if (!plan) return plan.error();
  auto server = std::make_unique<Server>(ledger);
  server->plan_ = std::move(*plan);
  const auto threads = server->settings().threads > 0 ? server->settings().threads : usable_cpus();
  for (auto i = threads; i > 0; --i) server->workers_.push_back(std::make_unique<Worker>(*server));

  Result<std::unique_ptr<http::Listener>> listener;
  if (server->settings().has_gateway()) {
    listener = http::Listener::open(server->workers_.front()->loop(), server->settings().listen,
                                    [&self = *server](const http::Accepted& accepted) { self.dispatch(accepted); });
  }
  if (listener && *listener) {
    server->listener_ = std::move(*listener);
    server->address_ = server->listener_->address();
  }
  // Also after a failure, so that there is one way to stop.
  for (const auto& worker : server->workers_) worker->start();
  if (!listener) return listener.error();
  return server;
}

Server::Server(ledger::KeyLedger& ledger) : common_(std::make_unique<Common>(ledger)) {}

Server::~Server() {
  workers_.front()->loop().post([this] {
    listener_.reset();
    for (const auto& worker : workers_) worker->enter(Phase::aborting);
  });
  // The first worker may have drained already, and then runs nothing more.
  workers_.front()->join();
  for (const auto& worker : std::span(workers_).subspan(1)) worker->enter(Phase::aborting);
  for (const auto& worker : std::span(workers_).subspan(1)) worker->join();
}

const config::Settings& Server::settings() const { return plan_->settings; }

void Server::dispatch(const http::Accepted& accepted) {
  auto& worker = *workers_[next_worker_++ % workers_.size()];
  worker.loop().post([&worker, accepted] { worker.serve(accepted); });
}

Result<> Server::reload(config::Settings settings) {
  const auto& old = plan_->settings;
  if (settings.listen != old.listen || settings.threads != old.threads || settings.ledger != old.ledger ||
      settings.counters != old.counters || settings.admin != old.admin || settings.has_gateway() != old.has_gateway()) {
    return Error{
        "listen, threads, ledger, migrate, counters, admin and whether there is an upstream change only with a "
        "restart"};
  }
  auto plan = Plan::build(std::move(settings), plan_->counters, plan_.get());
  if (!plan) return plan.error();
  plan_ = std::move(*plan);
  for (const auto& worker : workers_) {
    worker->loop().post([&gateway = worker->gateway(), next = plan_] { gateway.use(next); });
  }
  return {};
}

void Server::drain() {
  // From the accepting thread, so that each worker gets its last connection before it is told to drain.
  workers_.front()->loop().post([this] {
    listener_.reset();
    for (const auto& worker : workers_) worker->enter(Phase::draining);
  });
}

}  // namespace semel::gateway
