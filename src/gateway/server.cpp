#include "gateway/server.hpp"

#include "base/text.hpp"
#include "counters/store.hpp"

namespace semel::gateway {

struct Server::Thread {
  Thread(const Platform& platform, Common& common, std::shared_ptr<const Plan> plan)
      : loop(platform, &common.capacity.memory), gateway(loop, common, common.capacity, std::move(plan)) {
    loop.post(
        [this] { counters::at_end_of_turn = [this](std::function<void()> work) { loop.post(std::move(work)); }; });
  }

  io::Loop loop;
  Gateway gateway;
};

Server::Server(const Platform& platform, const std::shared_ptr<const Plan>& plan, ledger::KeyLedger& ledger)
    : platform_(platform),
      listens_(plan->settings.has_gateway()),
      address_(plan->settings.listen),
      common_(ledger, Sizing::of(plan->settings, platform.resources()), platform) {
  apply_bounds(plan->settings);
  for (std::int64_t i = 0; i < common_.sizing.threads; ++i) {
    threads_.push_back(std::make_unique<Thread>(platform, common_, plan));
  }
  listener_.emplace(threads_.front()->loop,
                    common_.capacity.counting([this](const io::Accepted& accepted) { dispatch(accepted); }));
}

Result<> Server::start() {
  const auto opened = listens_ ? listener_->open(address_) : address_;
  // Also after a failure, so that there is one way to stop.
  for (const auto& thread : threads_) thread->loop.start();
  if (!opened) return opened.error();
  address_ = *opened;
  return {};
}

Server::~Server() {
  stop(io::Loop::Phase::aborting);
  // The first thread may have drained already, and then passes nothing on.
  threads_.front()->loop.join();
  for (const auto& thread : threads_) thread->loop.enter(io::Loop::Phase::aborting);
  for (const auto& thread : threads_) thread->loop.join();
}

// From the accepting thread, so that each of the others gets its last connection before it is told.
void Server::stop(io::Loop::Phase phase) {
  threads_.front()->loop.post([this, phase] {
    listener_->close();
    for (const auto& thread : threads_) thread->loop.enter(phase);
  });
}

bool Server::drained() const {
  return std::ranges::all_of(threads_, [](const auto& thread) { return thread->loop.has_ended(); });
}

void Server::use(const std::shared_ptr<const Plan>& plan) {
  apply_bounds(plan->settings);
  for (const auto& thread : threads_) thread->loop.post([&gateway = thread->gateway, plan] { gateway.use(plan); });
}

void Server::apply_bounds(const config::Settings& settings) {
  const auto sizing = Sizing::of(settings, platform_.resources());
  auto& capacity = common_.capacity;
  if (!sizing.bound_by.empty() && listens_ && sizing.connections != capacity.max_connections) {
    log::info(concat(sizing.bound_by, " allows ", sizing.connections, " connections, fewer than max_connections"));
  }
  capacity.max_connections = sizing.connections;
  capacity.max_sockets = sizing.sockets;
  capacity.requests.set_limit(sizing.requests);
  capacity.memory.set_limit(static_cast<std::int64_t>(settings.max_buffered));
  common_.ledger.status().max_size = settings.max_ledger_size;
}

// A loop can evict only its own connections. Near the limit they are kept even, so that each has stalled ones to
// choose.
Server::Thread& Server::choose_thread() {
  const auto& capacity = common_.capacity;
  const auto excess = capacity.excess_connections();
  if (excess <= -capacity.spare) return *threads_[next_thread_++ % threads_.size()];
  const auto count = [](const std::unique_ptr<Thread>& thread) { return thread->gateway.downstreams().count(); };
  const auto [emptiest, fullest] = std::ranges::minmax_element(threads_, {}, count);
  return capacity.is_covered(excess) ? **emptiest : **fullest;
}

void Server::dispatch(const io::Accepted& accepted) {
  auto& thread = choose_thread();
  thread.loop.post([&gateway = thread.gateway, accepted] { http::serve(gateway.downstreams(), accepted, gateway); });
}

}  // namespace semel::gateway
