#include "simulation/run.hpp"

#include <sqlite3.h>

#include "ledger/sqlite/schema.hpp"
#include "simulation/clients.hpp"
#include "simulation/faults.hpp"

namespace semel::simulation {
namespace {

using namespace std::chrono_literals;

constexpr Duration supervision_interval = 5ms;
/// Once the faults have ended, all work has to be done within this time.
constexpr Duration time_to_recover = 2min;
/// A run whose clients have not even begun their work after this long is stuck.
constexpr Duration longest_run = 30min;

Scenario choose_scenario(Random& random) {
  return {.operations = 10'000,
          .servers = 1 + random.below(3),
          .threads = 1 + random.below(2),
          .clients = random.one_of<std::size_t>({16, 64, 128, 256}),
          .scopes_keys_by_caller = random.one_in(2),
          .limit_quota = 2 + random.below(8),
          .network = {.longest_delay = random.of_any_order(50us, 2ms),
                      .window_bytes = random.one_of<std::size_t>({4'096, 65'536, 1'000'000}),
                      .split_one_in = random.one_of<std::size_t>({2, 20, 200})},
          .longest_work = random.of_any_order(200us, 5ms),
          .fault_interval = random.one_in(8) ? Duration::zero() : random.of_any_order(100ms, 1s),
          .trouble_one_in = random.one_of<std::size_t>({30, 300, 3'000})};
}

using DatabaseHandle = std::unique_ptr<sqlite3, decltype(&sqlite3_close)>;

DatabaseHandle open_database(World& world) {
  sqlite3* connection = nullptr;
  sqlite3_open_v2(":memory:", &connection, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, nullptr);
  DatabaseHandle handle(connection, sqlite3_close);
  const Machine machine(world, {});
  prepare_schema(*attach_database(connection, machine.platform()), true);
  return handle;
}

/// As an operator would. It says whether all messages and webhooks have been delivered.
bool retry_dead_letters(ledger::OutboxRecords& outbox) {
  for (const auto& letter : outbox.list({.state = ledger::MessageState::dead, .limit = 100'000})) {
    outbox.retry(letter.destination, std::array{letter.number});
  }
  return std::ranges::all_of(outbox.backlog(), [](const auto& each) { return each.pending + each.dead == 0; });
}

void play(World& world, const Scenario& scenario, Plant plant, History& history) {
  auto& scheduler = world.scheduler;
  const auto settings = make_settings(scenario, plant);
  const auto database = open_database(world);
  Application application(world, scenario, history);
  std::vector<std::unique_ptr<Server>> servers;
  servers.reserve(scenario.servers);
  for (std::size_t i = 0; i < scenario.servers; ++i) {
    servers.push_back(std::make_unique<Server>(world, server_address(i), database.get(), settings, plant));
  }
  Clients clients(world, scenario, history, servers, database.get(), plant);
  FaultInjector faults(world, history, servers, application);
  const auto go_on = [&](Duration time) {
    scheduler.run_for(time);
    for (const auto& server : servers) server->supervise();
  };

  const Time stuck_at = world.now() + longest_run;
  while (!clients.have_begun_all() && world.now() < stuck_at) {
    go_on(supervision_interval);
    const bool has_faults = scenario.fault_interval != Duration::zero();
    if (has_faults && scheduler.random.one_in(scenario.fault_interval / supervision_interval)) faults.inject_one();
  }

  application.behave();
  const Time deadline = world.now() + time_to_recover;
  while (world.now() < deadline && !(clients.have_finished() && retry_dead_letters(clients.outbox()))) {
    go_on(supervision_interval * 20);
  }
}

}  // namespace

History run(std::uint64_t seed, Plant plant) {
  Random random(seed);
  const auto scenario = choose_scenario(random);
  History history{.promises = {scenario.limit_quota, Scenario::limit_window.count(), Scenario::lease.count(),
                               Scenario::max_reply_bytes}};
  World world(random.next(), scenario.network);
  world.longest_work = scenario.longest_work;
  play(world, scenario, plant, history);
  return history;
}

}  // namespace semel::simulation
