#include "ledger/key_ledger.hpp"
#include "ledger/sqlite/sqlite_keys.hpp"
#include "support.hpp"

namespace semel::ledger {
namespace {

using rules::KeyState;

class Keys : public testing::Test {
 protected:
  Claim claim(const std::string& key, char content = 'a') {
    Claim claim;
    claim.scope.key = key;
    claim.attempt = make_attempt(rules::gateway_key_digest(claim.scope));
    claim.fingerprint.fill(content);
    claim.lease = 10s;
    claim.retention = 24h;
    EXPECT_EQ(store->apply({}, std::array{&claim}), 1);
    EXPECT_FALSE(claim.failure);
    return claim;
  }

  std::optional<KeyState> state_met_by(const std::string& key) {
    const auto found = claim(key).found;
    return found ? std::optional(found->state) : std::nullopt;
  }

  bool settle(const Claim& claim, std::optional<KeyState> state) {
    Settlement settlement;
    settlement.attempt = claim.attempt;
    settlement.state = state;
    store->apply(std::array{&settlement}, {});
    return settlement.applied;
  }

  TemporaryFolder folder;
  ManualClock clock{Time{1'000h}};
  std::unique_ptr<KeyStore> store = std::move(*sqlite::open_keys(folder.file("ledger.db"), true, clock));
};

TEST_F(Keys, ALeaseLapsesUnlessItIsRenewed) {
  const auto first = claim("k");
  clock.advance(9s);
  EXPECT_TRUE(store->renew(std::array{Renewal{first.attempt, 10s}}));
  clock.advance(10s - 1us);
  EXPECT_EQ(state_met_by("k"), KeyState::running);
  clock.advance(1us);
  EXPECT_EQ(state_met_by("k"), KeyState::unknown);
  EXPECT_TRUE(settle(first, KeyState::finished));
  EXPECT_EQ(state_met_by("k"), KeyState::finished);
}

TEST_F(Keys, ReadingClaimingAndReapingAgreeOnExpiry) {
  for (const auto* key : {"taken", "reaped"}) settle(claim(key), KeyState::finished);
  clock.advance(24h - 1us);
  EXPECT_EQ(store->list({})->size(), 2);
  EXPECT_TRUE(claim("taken", 'b').found);
  EXPECT_EQ(*store->reap(10), 0);
  clock.advance(1us);
  EXPECT_EQ(store->list({})->size(), 0);
  EXPECT_FALSE(claim("taken", 'b').found);
  EXPECT_EQ(*store->reap(10), 1);
}

TEST_F(Keys, AnUnknownKeyLastsThirtyDaysAndItsOldAttemptIsThenShutOut) {
  const auto first = claim("k");
  settle(first, KeyState::unknown);
  clock.advance(30 * 24h - 1us);
  EXPECT_EQ(state_met_by("k"), KeyState::unknown);
  clock.advance(1us);
  EXPECT_EQ(state_met_by("k"), std::nullopt);
  EXPECT_FALSE(settle(first, KeyState::finished));
  EXPECT_FALSE(settle(first, std::nullopt));
}

TEST_F(Keys, AnOperatorCannotOverruleWhatChangedMeanwhile) {
  const auto first = claim("k");
  clock.advance(1min);
  const auto seen = store->list({})->front();
  settle(first, KeyState::finished);
  EXPECT_FALSE(*store->overrule(seen, std::nullopt));
  EXPECT_EQ(state_met_by("k"), KeyState::finished);
}

}  // namespace
}  // namespace semel::ledger
