#pragma once

// Faults that are planted on purpose, to show that the auditor would see each promise broken.

#include <array>
#include <string_view>

#include "ledger/key_store.hpp"
#include "ledger/outbox.hpp"
#include "simulation/machine.hpp"

namespace semel::simulation {

enum class Plant : std::uint8_t {
  none,
  /// The ledger lets a retry take over an unknown key.
  unknown_keys_run_again,
  /// Now and then the ledger says that it has stored a reply, and has not.
  forgotten_replies,
  /// Neither a key's digest nor its fingerprint tells callers apart.
  shared_replies,
  /// Every lease lapses at once.
  no_leases,
  /// A failed delivery is recorded as a success.
  lost_messages,
  /// Messages are stored without their ordering keys.
  unordered_messages,
  /// Now and then the ledger says that it has stored a webhook, and has not.
  forgotten_webhooks,
  /// The ledger does not recognise an event's id.
  unrecognised_webhooks,
  /// The limit admits one more than it should.
  loose_limit,
  /// Each request is charged twice.
  double_charges,
};

struct PlantInfo {
  std::string_view name;
  Plant plant;
  /// The promise whose check has to fail.
  std::string_view breaks;
};

inline constexpr std::array<PlantInfo, 10> all_plants{{
    {"unknown-keys-run-again", Plant::unknown_keys_run_again, "at-most-once"},
    {"forgotten-replies", Plant::forgotten_replies, "first-reply"},
    {"shared-replies", Plant::shared_replies, "own-replies"},
    {"no-leases", Plant::no_leases, "one-attempt-at-a-time"},
    {"lost-messages", Plant::lost_messages, "at-least-once"},
    {"unordered-messages", Plant::unordered_messages, "order-by-key"},
    {"forgotten-webhooks", Plant::forgotten_webhooks, "durable-webhooks"},
    {"unrecognised-webhooks", Plant::unrecognised_webhooks, "webhook-accepted-once"},
    {"loose-limit", Plant::loose_limit, "no-more-than-the-limit"},
    {"double-charges", Plant::double_charges, "refusals-charge-nothing"},
}};

// With no plant, these do what the store would.
void apply_with_plant(Plant plant, World& world, ledger::KeyStore& store,
                      std::span<ledger::Settlement* const> settlements, std::span<ledger::Claim* const> claims);
Result<> accept_with_plant(Plant plant, World& world, ledger::KeyStore& store, std::span<ledger::Event* const> events);
void plant_in_reports(Plant plant, std::span<ledger::Round> rounds);

}  // namespace semel::simulation
