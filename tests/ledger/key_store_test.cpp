#include "ledger/key_store.hpp"
#include "fixture.hpp"

namespace semel::ledger {
namespace {

using rules::KeyState;
using rules::Resolution;

class Keys : public Conformance {
 protected:
  void SetUp() override {
    Conformance::SetUp();
    if (!HasFatalFailure()) keys = must(store()->open_keys(Store::User::interactive));
  }

  Claim claim(const std::string& key, char content = 'a') {
    Claim claim;
    claim.scope.key = key;
    claim.attempt = {rules::gateway_key_digest(claim.scope), ++attempts};
    claim.fingerprint = {content};
    claim.lease = 10s;
    claim.retention = 24h;
    keys->apply({}, std::array{&claim});
    EXPECT_FALSE(claim.failure);
    return claim;
  }

  std::optional<KeyState> state_met_by(const std::string& key) {
    const auto found = claim(key).found;
    return found ? std::optional(found->state) : std::nullopt;
  }

  bool settle(const Claim& claim, Resolution resolution) {
    Settlement settlement;
    settlement.attempt = claim.attempt;
    settlement.resolution = resolution;
    keys->apply(std::array{&settlement}, {});
    return settlement.result == rules::SettleResult::applied;
  }

  std::unique_ptr<KeyStore> keys;
  std::int64_t attempts = 0;
};

TEST_P(Keys, ALeaseLapsesUnlessItIsRenewed) {
  const auto first = claim("k");
  advance(9s);
  EXPECT_TRUE(keys->renew(std::array{Renewal{first.attempt, 10s}}));
  advance(10s - 1us);
  EXPECT_EQ(state_met_by("k"), KeyState::running);
  advance(1us);
  EXPECT_EQ(state_met_by("k"), KeyState::unknown);
  EXPECT_TRUE(settle(first, Resolution::finished));
  EXPECT_EQ(state_met_by("k"), KeyState::finished);
}

TEST_P(Keys, ReadingClaimingAndReapingAgreeOnExpiry) {
  for (const auto* key : {"taken", "reaped"}) settle(claim(key), Resolution::finished);
  advance(24h - 1us);
  EXPECT_EQ(keys->list({})->size(), 2);
  EXPECT_TRUE(claim("taken", 'b').found);
  EXPECT_EQ(keys->reap(10, false)->records, 0);
  advance(1us);
  EXPECT_EQ(keys->list({})->size(), 0);
  EXPECT_FALSE(claim("taken", 'b').found);
  EXPECT_EQ(keys->reap(10, false)->records, 1);
}

TEST_P(Keys, AnUnknownKeyLastsThirtyDaysAndItsOldAttemptIsThenShutOut) {
  const auto first = claim("k");
  settle(first, Resolution::unknown);
  advance(30 * 24h - 1us);
  EXPECT_EQ(state_met_by("k"), KeyState::unknown);
  advance(1us);
  EXPECT_EQ(state_met_by("k"), std::nullopt);
  EXPECT_FALSE(settle(first, Resolution::finished));
  EXPECT_FALSE(settle(first, Resolution::release));
}

TEST_P(Keys, ASettlementCanBeRepeatedButNotChanged) {
  const auto first = claim("k");
  EXPECT_TRUE(settle(first, Resolution::finished));
  EXPECT_TRUE(settle(first, Resolution::finished));
  for (const auto other : {Resolution::release, Resolution::unknown, Resolution::not_kept, Resolution::repeatable}) {
    EXPECT_FALSE(settle(first, other));
  }
  EXPECT_EQ(state_met_by("k"), KeyState::finished);
}

TEST_P(Keys, AnOperatorCannotOverruleWhatChangedMeanwhile) {
  const auto first = claim("k");
  advance(1min);
  const auto seen = keys->list({})->front();
  settle(first, Resolution::finished);
  EXPECT_FALSE(*keys->overrule(seen, std::nullopt));
  EXPECT_EQ(state_met_by("k"), KeyState::finished);
}

INSTANTIATE_TEST_SUITE_P(On, Keys, every_ledger());

}  // namespace
}  // namespace semel::ledger
