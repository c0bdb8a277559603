#include "simulation/plants.hpp"

#include <cstring>

namespace semel::simulation {
namespace {

constexpr std::size_t forgets_one_in = 100;

}  // namespace

void apply_with_plant(Plant plant, World& world, ledger::KeyStore& store,
                      std::span<ledger::Settlement* const> settlements, std::span<ledger::Claim* const> claims) {
  for (auto* claim : claims) {
    if (plant == Plant::unknown_keys_run_again) claim->repeatable = true;
    if (plant == Plant::no_leases) claim->lease = Duration::zero();
    if (plant == Plant::shared_replies) {
      claim->attempt.digest = rules::gateway_key_digest({.key = claim->scope.key});
      claim->fingerprint = "the same for all";
    }
  }
  if (plant == Plant::forgotten_replies && world.scheduler.random.one_in(forgets_one_in)) {
    for (auto* settlement : settlements) settlement->result = rules::SettleResult::applied;
    settlements = {};
  }
  store.apply(settlements, claims);
}

Result<> accept_with_plant(Plant plant, World& world, ledger::KeyStore& store, std::span<ledger::Event* const> events) {
  auto& random = world.scheduler.random;
  if (plant == Plant::forgotten_webhooks && random.one_in(forgets_one_in)) return {};
  for (auto* event : events) {
    if (plant != Plant::unrecognised_webhooks) continue;
    const auto number = random.next();
    std::memcpy(event->attempt.digest.data(), &number, sizeof number);
    event->message.id += "-" + std::to_string(number);
  }
  return store.accept(events);
}

void plant_in_reports(Plant plant, std::span<ledger::Round> rounds) {
  if (plant != Plant::lost_messages) return;
  for (auto& round : rounds) {
    for (auto& report : round.reports) {
      if (report.kind == ledger::Report::Kind::failed) report.kind = ledger::Report::Kind::delivered;
    }
  }
}

}  // namespace semel::simulation
