#include "instance/instance.hpp"

#include "admin/server.hpp"
#include "base/failure.hpp"
#include "gateway/server.hpp"
#include "instance/targets.hpp"
#include "relay/engine.hpp"

namespace semel {
namespace {

using gateway::Plan;
constexpr auto user = ledger::Store::User::service;

bool needs_restart(const config::Settings& old, const config::Settings& next) {
  return next.listen != old.listen || next.threads != old.threads || next.ledger != old.ledger ||
         next.counters != old.counters || next.admin != old.admin || next.has_gateway() != old.has_gateway();
}

}  // namespace

/// Each part may use those before it.
struct Instance::Parts {
  const Platform& platform;
  std::shared_ptr<const Plan> plan;
  std::optional<ledger::KeyLedger> keys;
  std::optional<gateway::Server> gateway;
  std::optional<admin::Server> admin;
  std::optional<relay::Engine> relay;
};

Result<> Instance::check(const Platform& platform, config::Settings settings) {
  return guarded([&] {
    or_throw(make_targets(settings));
    or_throw(Plan::build(platform, std::move(settings), nullptr, nullptr, Plan::Use::checking));
  });
}

Result<Instance> Instance::start(const Platform& platform, config::Settings settings, const ledger::Store& store,
                                 std::shared_ptr<CounterStore> counters) {
  return guarded([&] {
    std::unique_ptr<Parts> parts(new Parts{platform});
    auto& keys = parts->keys.emplace(or_throw(store.open_keys(user)), platform, settings.max_ledger_size);
    auto messages = or_throw(store.open_ledger(user));
    const auto targets = or_throw(make_targets(settings));
    parts->plan = or_throw(Plan::build(platform, std::move(settings), std::move(counters), nullptr));
    const auto& plan = parts->plan;

    auto& gateway = parts->gateway.emplace(platform, plan, keys);
    or_throw(gateway.start());
    if (plan->settings.admin) {
      auto access = or_throw(admin::Access::open(*plan->settings.admin, store));
      or_throw(parts->admin.emplace(platform, plan, gateway.common(), std::move(access)).start());
    }
    const relay::Bounds bounds{gateway.common().sizing.relay_attempts,
                               static_cast<std::int64_t>(plan->settings.max_buffered / 4)};
    parts->relay.emplace(platform, std::move(messages), add_limiters(targets, *plan), bounds);
    return Instance(std::move(parts));
  });
}

Instance::Instance(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}
Instance::Instance(Instance&& other) noexcept = default;
Instance& Instance::operator=(Instance&& other) noexcept = default;
Instance::~Instance() = default;

const config::Settings& Instance::settings() const { return parts_->plan->settings; }
HostPort Instance::address() const { return parts_->gateway->address(); }

std::optional<HostPort> Instance::admin_address() const {
  return parts_->admin ? std::optional(parts_->admin->address()) : std::nullopt;
}

Result<> Instance::reload(config::Settings settings) {
  auto& plan = parts_->plan;
  if (needs_restart(plan->settings, settings)) {
    return Error{
        "listen, threads, ledger, migrate, counters, admin and whether there is an upstream change only with a "
        "restart"};
  }
  return guarded([&] {
    const auto targets = or_throw(make_targets(settings));
    plan = or_throw(Plan::build(parts_->platform, std::move(settings), plan->counters, plan.get()));
    parts_->gateway->use(plan);
    parts_->relay->use(add_limiters(targets, *plan));
    if (parts_->admin) parts_->admin->use(plan);
  });
}

void Instance::announce_stop() {
  if (parts_->admin) parts_->admin->begin_draining();
}

void Instance::drain() {
  parts_->gateway->drain();
  parts_->relay->drain();
}

bool Instance::drained() const { return parts_->gateway->drained() && parts_->relay->drained(); }

}  // namespace semel
