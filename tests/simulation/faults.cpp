#include "simulation/faults.hpp"

namespace semel::simulation {
namespace {

using namespace std::chrono_literals;

void extend(Time& until, Time to) { until = std::max(until, to); }

}  // namespace

std::vector<FaultInjector::Kind> FaultInjector::all_kinds() {
  return {
      {"kill", [](const Target& on) { on.machine.crash(false); }},
      {"power-loss", [](const Target& on) { on.machine.crash(true); }},
      {"kill-after-commit", [](const Target& on) { on.server.store_faults().crashes_after_commit = true; }},
      {"deploy", [](const Target& on) { on.server.drain(); }},
      {"reload", [](const Target& on) { on.server.reload(); }},
      {"frozen-process", [](const Target& on) { extend(on.machine.frozen_until, on.until); }},
      {"stalled-disk", [](const Target& on) { extend(on.machine.workers_frozen_until, on.until); }},
      {"failing-ledger", [](const Target& on) { extend(on.server.store_faults().failing_until, on.until); }},
      {"locked-ledger", [](const Target& on) { extend(on.server.store_faults().locked_until, on.until); }},
      {"lost-answers", [](const Target& on) { extend(on.server.store_faults().losing_answers_until, on.until); }},
      {"full-ledger", [](const Target& on) { extend(on.server.store_faults().full_until, on.until); }},
      {"partition", [](const Target& on) { extend(on.machine.host()->cut_off_until, on.until); }},
      {"reset", [](const Target& on) { on.world.network.reset_one(*on.machine.host()); }},
      {"frozen-application", [](const Target& on) { extend(on.application.machine().frozen_until, on.until); }},
      {"no-name-server", [](const Target& on) { extend(on.world.names_fail_until, on.until); }},
      {"clock-step", [](const Target& on) { on.world.clock_step = on.world.scheduler.random.between(-10s, 10s); }},
  };
}

FaultInjector::FaultInjector(World& world, History& history, std::span<const std::unique_ptr<Server>> servers,
                             Application& application)
    : world_(world), history_(history), servers_(servers), application_(application) {
  while (kinds_.empty()) {
    for (const auto& kind : all_kinds()) {
      if (world.scheduler.random.one_in(2)) kinds_.push_back(kind);
    }
  }
}

void FaultInjector::inject_one() {
  auto& random = world_.scheduler.random;
  auto& server = *servers_[random.below(servers_.size())];
  if (server.machine() == nullptr) return;
  const auto& kind = kinds_[random.below(kinds_.size())];
  // Most are short, but some outlast every lease and time-out.
  const Time until = world_.now() + (random.one_in(10) ? random.between(200ms, 4s) : random.of_any_order(1ms, 200ms));
  // A deploy can take a second to end, whatever the fault's own time is.
  history_.faults.push_back({std::string(kind.name), instant_of(world_.now()), instant_of(until + 1s)});
  kind.inject({world_, server, *server.machine(), application_, until});
}

}  // namespace semel::simulation
