#include "gateway/server.hpp"

#include <thread>

#include "base/process_limits.hpp"
#include "base/text.hpp"
#include "counters/store.hpp"
#include "gateway/gateway.hpp"

namespace semel::gateway {
namespace {

using Phase = http::Loop::Phase;

Sizing sizing_for(const config::Settings& settings) {
  return Sizing::of(settings, allow_all_descriptors(), usable_memory());
}

}  // namespace

class Server::Worker {
 public:
  explicit Worker(Server& server)
      : server_(server),
        loop_(&server.common_->capacity.memory),
        gateway_(loop_, *server.common_, server.common_->capacity, server.plan_) {}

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

  void serve(const http::Accepted& accepted) { http::serve(gateway_.clients(), accepted, gateway_); }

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
  auto server = std::make_unique<Server>(std::make_unique<Common>(ledger, sizing_for((*plan)->settings)));
  server->plan_ = std::move(*plan);
  server->apply_bounds();
  for (auto i = server->common_->sizing.threads; i > 0; --i)
    server->workers_.push_back(std::make_unique<Worker>(*server));

  Result<std::unique_ptr<http::Listener>> listener;
  if (server->settings().has_gateway()) {
    const auto dispatch = [&self = *server](const http::Accepted& accepted) { self.dispatch(accepted); };
    listener = http::Listener::open(server->workers_.front()->loop(), server->settings().listen,
                                    server->common_->capacity.reception(dispatch));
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

Server::Server(std::unique_ptr<Common> common) : common_(std::move(common)) {}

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

void Server::apply_bounds() {
  const auto sizing = sizing_for(settings());
  if (!sizing.bound_by.empty() && settings().has_gateway() && sizing.connections != common_->capacity.max_connections)
    log::info(concat(sizing.bound_by, " allows ", sizing.connections, " connections, fewer than max_connections"));
  common_->capacity.max_connections = sizing.connections;
  common_->capacity.max_sockets = sizing.sockets;
  common_->capacity.requests.set_limit(sizing.requests);
  common_->capacity.memory.set_limit(static_cast<std::int64_t>(settings().max_buffered));
  common_->ledger.status().max_size = settings().max_ledger_size;
}

// A loop can evict only its own connections. Near the limit they are kept even, so that each has stalled ones to
// choose.
Server::Worker& Server::choose_worker() {
  const auto& capacity = common_->capacity;
  const auto excess = capacity.excess_connections();
  if (excess <= -capacity.spare) return *workers_[next_worker_++ % workers_.size()];
  const auto count = [](const std::unique_ptr<Worker>& worker) { return worker->gateway().clients().count(); };
  const auto [emptiest, fullest] = std::ranges::minmax_element(workers_, {}, count);
  return capacity.is_covered(excess) ? **emptiest : **fullest;
}

void Server::dispatch(const http::Accepted& accepted) {
  auto& worker = choose_worker();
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
  apply_bounds();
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
