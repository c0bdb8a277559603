#include <atomic>
#include <future>

#include "fixture.hpp"

namespace semel {
namespace {

using Outcome = Once::Outcome;
using Receipt = Result<std::optional<Content>>;

class Plans : public Conformance {
 protected:
  void SetUp() override {
    Conformance::SetUp();
    if (HasFatalFailure()) return;
    app = connect();
    must(app->sql("CREATE TABLE plans (id integer)"));
    must((*app)->revision_publish("catalogue", "[]"));
  }

  static Result<Once> save(Application& at, const OnceKey& scope, const std::string& request = "{}",
                           std::int64_t revision = 1) {
    const auto work = [&]() -> Receipt {
      if (must(at->revision_require("catalogue", revision)) == Revision::stale) return std::optional<Content>();
      const auto id = at.sql("INSERT INTO plans SELECT count(*) + 1 FROM plans RETURNING id");
      if (!id) return id.error();
      return std::optional(Content::json(concat(R"({"revision":)", revision, R"(, "id":)", *id, "}")));
    };
    return at->once(scope, Content::json(request), work, {.wait = 60s});
  }

  Outcome outcome(const OnceKey& scope, const std::string& request = "{}", std::int64_t revision = 1) {
    return must(save(*app, scope, request, revision)).outcome;
  }
  std::string plans() { return must(app->sql("SELECT count(*) FROM plans")); }

  const OnceKey key{"teacher", "k"};
  std::unique_ptr<Application> app;
};

TEST_P(Plans, ARetryGetsTheStoredReceiptAndOtherContentAConflict) {
  const auto first = must(save(*app, key, R"({"a":1.50,"b":["1.0\\",10,2.0]})"));
  must((*app)->revision_publish("catalogue", "[1]"));
  for (const auto* other : {R"({"a":1.5,"b":["1\\",10,2]})", R"({"a":1.5,"b":["1.0\\",1,2]})"}) {
    EXPECT_EQ(outcome(key, other), Outcome::mismatch);
  }
  const auto retry = must(save(*connect(), key, R"({ "b": ["1.0\\", 1e1, 2], "a": 1.5 })"));
  EXPECT_EQ(std::pair(first.outcome, retry.outcome), std::pair(Outcome::fresh, Outcome::replay));
  EXPECT_EQ(retry.receipt, Content::json(R"({"revision":1, "id":1})"));
  EXPECT_EQ(plans(), "1");
}

TEST_P(Plans, IdenticalRequestsAtOnceCommitOnce) {
  std::atomic<int> fresh = 0;
  on_threads(8, [&](int /*thread*/) {
    const auto result = must(save(*connect(), key));
    fresh += result.outcome == Outcome::fresh ? 1 : 0;
    EXPECT_EQ(result.receipt.data, R"({"revision":1, "id":1})");
  });
  EXPECT_EQ(fresh, 1);
  EXPECT_EQ(plans(), "1");
}

TEST_P(Plans, AFailureOrAStaleRevisionLeavesTheKeyFree) {
  must(app->sql("ALTER TABLE plans RENAME TO away"));
  EXPECT_FALSE(save(*app, key));
  must(app->sql("ALTER TABLE away RENAME TO plans"));
  EXPECT_THROW((void)(*app)->once(key, Content::json("1"), []() -> Receipt { throw std::range_error("work"); }),
               std::range_error);
  EXPECT_EQ(must((*app)->revision_publish("catalogue", "[2]", 1)), 2);
  EXPECT_EQ(outcome(key, "1", 1), Outcome::abandoned);
  EXPECT_EQ(plans(), "0");
  EXPECT_EQ(outcome(key, "2", 2), Outcome::fresh);
}

TEST_P(Plans, EachPartScopesAKeyAndAnExpiredOneIsAbsent) {
  for (const auto expected : {Outcome::fresh, Outcome::replay}) {
    for (const auto& each : {key, {"", "k"}, {"teacher", "k", "x"}, {"teacher", "k", "", "x"}}) {
      EXPECT_EQ(outcome(each), expected);
    }
  }
  advance(24h - 1us);
  EXPECT_EQ(must((*app)->reap()), 0);
  EXPECT_EQ(outcome(key, "1"), Outcome::mismatch);
  advance(1us);
  EXPECT_EQ(outcome(key, "1"), Outcome::fresh);
  EXPECT_EQ(must((*app)->reap()), 3);
}

TEST_P(Plans, AClaimHasToBeFinishedOrAbandoned) {
  const auto request = Content::bytes({"\0\xff", 2});
  EXPECT_TRUE(is_invalid((*app)->once_begin(key, request), "transaction"));
  app->begin();
  EXPECT_EQ(must((*app)->once_begin(key, request)).outcome, Outcome::fresh);
  EXPECT_TRUE(icontains(app->sql("COMMIT").error().message, "once_finish"));

  app->begin();
  must(app->sql("SAVEPOINT s"));
  must((*app)->once_begin({"", "undone"}, request));
  must(app->sql("ROLLBACK TO s"));
  must((*app)->once_begin(key, Content::json("1")));
  must((*app)->once_abandon(key));
  EXPECT_EQ(must((*app)->once_begin(key, request)).outcome, Outcome::fresh);
  must((*app)->once_finish(key, request));
  must(app->sql("COMMIT"));

  app->begin();
  EXPECT_EQ(must((*app)->once_begin(key, request)).receipt, request);
  EXPECT_TRUE(is_invalid((*app)->once_finish(key, request), "no fresh claim"));
}

TEST_P(Plans, ADuplicateThatCannotWaitIsInFlight) {
  app->begin();
  must((*app)->once_begin(key, Content::json("1")));
  auto other = open();
  for (const Duration wait : {0ms, 20ms}) {
    const auto result =
        other.once(key, Content::json("1"), []() -> Receipt { return Error{"it ran"}; }, {.wait = wait});
    EXPECT_EQ(must(result).outcome, Outcome::in_flight);
  }
}

TEST_P(Plans, AnEventDeliveredFiftyTimesAtOnceCountsOnce) {
  on_threads(50, [&](int /*thread*/) {
    auto mine = connect();
    mine->begin();
    if (must((*mine)->inbox_accept("payments", "evt"))) must(mine->sql("INSERT INTO plans VALUES (1)"));
    must(mine->sql("COMMIT"));
  });
  EXPECT_EQ(plans(), "1");
  EXPECT_TRUE(must((*app)->inbox_accept("refunds", "evt")));
  advance(30 * 24h);
  EXPECT_TRUE(must((*app)->inbox_accept("payments", "evt")));
}

TEST_P(Plans, ARequiredRevisionStaysCurrentUntilTheCommit) {
  auto publisher = open();
  app->begin();
  EXPECT_EQ(must((*app)->revision_require("catalogue", 1)), Revision::current);
  auto published = std::async(std::launch::async, [&] { return must(publisher.revision_publish("catalogue", "7")); });
  EXPECT_EQ(published.wait_for(50ms), std::future_status::timeout);
  must(app->sql("COMMIT"));
  EXPECT_EQ(published.get(), 2);
  EXPECT_EQ(must(publisher.revision_publish("catalogue", "8", 1)), std::nullopt);
  EXPECT_EQ(must(publisher.revision_current("catalogue")), 2);
  EXPECT_EQ(must(publisher.revision_read("catalogue", 1)), "[]");
  EXPECT_EQ(must(publisher.revision_read("catalogue", 3)), std::nullopt);
  EXPECT_EQ(must(publisher.revision_require("other", 0)), Revision::stale);
}

TEST_P(Plans, BadInputNamesItsCause) {
  for (const auto& bad : {std::string(), std::string(513, 'k'), std::string("\xff"), std::string(1, '\0')}) {
    EXPECT_TRUE(is_invalid(save(*app, {"", bad}), "the key"));
  }
  EXPECT_TRUE(is_invalid(save(*app, key, "{"), "JSON"));
  EXPECT_TRUE(is_invalid((*app)->inbox_accept("a", ""), "event id"));
  EXPECT_EQ(plans(), "0");
}

INSTANTIATE_TEST_SUITE_P(On, Plans, every_ledger());

}  // namespace
}  // namespace semel
