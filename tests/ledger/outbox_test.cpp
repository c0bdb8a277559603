#include "fixture.hpp"
#include "ledger/session.hpp"
#include "rules/retries.hpp"
#include "semel/relay.hpp"

namespace semel::ledger {
namespace {

using Kind = Report::Kind;

class Outbox : public Conformance {
 protected:
  void SetUp() override {
    Conformance::SetUp();
    if (!HasFatalFailure()) ledger.emplace(open());
  }

  OutboxRecords& outbox() { return *ledger->session().outbox; }
  void put(const std::string& id, const std::string& key = "") {
    must(ledger->outbox_put({"d", "payload " + id, key, id}));
  }
  Report on(const std::string& id, Kind kind, Duration delay = {}) {
    return {held.at(id).number, held.at(id).holder, kind, delay, kind == Kind::delivered ? 204 : 500, "cause"};
  }
  MessageRecord record(const std::string& id) { return outbox().list({.id = id}).at(0); }

  /// Gives the ids that it leased, in sorted order.
  std::string turn(std::vector<Report> reports = {}, std::int64_t bytes = 1'000) {
    std::array rounds{Round{"d", 10s, std::move(reports), 100, bytes}};
    outbox().turn(rounds, ++holders);
    std::string ids;
    for (const auto& delivery : rounds[0].claimed) ids += (held[delivery.id] = delivery).id;
    std::ranges::sort(ids);
    return ids;
  }

  std::optional<Ledger> ledger;
  std::map<std::string, Delivery> held;
  std::int64_t holders = 0;
};

TEST_P(Outbox, OnlyWhatIsCommittedGoesOutAndAnIdAddsOneMessage) {
  EXPECT_FALSE(ledger->transact([&]() -> Result<> { return put("x"), Error{"undone"}; }));
  const std::string bytes("\0\xff", 2);
  for (const auto& payload : {bytes, std::string("other")}) {
    EXPECT_EQ(must(ledger->outbox_put({"d", payload, "", "a"})), "a");
  }
  EXPECT_TRUE(must(ledger->outbox_put({"elsewhere", ""})).starts_with("msg_"));
  EXPECT_EQ(turn(), "a");
  EXPECT_EQ(held.at("a").payload, bytes);
  EXPECT_EQ(outbox().destinations(), (std::vector<std::string>{"d", "elsewhere"}));
  EXPECT_TRUE(is_invalid(ledger->outbox_put({"d", "", "", "a\r\nb: c"}), "an id"));
  EXPECT_TRUE(is_invalid(ledger->outbox_put({"webhook:/a", ""}), "webhook:"));
}

TEST_P(Outbox, ALeaseLapsesUnlessRenewedAndThenOnlyADeliveryCounts) {
  put("a");
  EXPECT_EQ(turn(), "a");
  EXPECT_EQ(outbox().discard("d", std::array{record("a").number}), 0);
  advance(9s);
  EXPECT_EQ(turn({on("a", Kind::renew, 10s)}), "");
  advance(9s);
  EXPECT_EQ(turn(), "");
  const std::array stale{on("a", Kind::dead), on("a", Kind::delivered)};
  advance(1s);
  EXPECT_EQ(turn(), "a");
  turn({stale[0]});
  EXPECT_EQ(record("a").state, MessageState::pending);
  for (int repeat = 0; repeat < 2; ++repeat) turn({stale[1]});
  EXPECT_EQ(std::tuple(record("a").state, record("a").status), std::tuple(MessageState::delivered, 204));
  advance(7 * 24h);
  EXPECT_EQ(must(ledger->reap()), 1);
  EXPECT_TRUE(outbox().list({}).empty());
}

TEST_P(Outbox, AKeyGoesInOrderAndADeadLetterBlocksItAlone) {
  for (const auto* id : {"a", "b", "c", "d"}) put(id, "one");
  for (const auto* id : {"x", "y"}) put(id, "two");
  EXPECT_EQ(turn(), "ax");
  EXPECT_EQ(turn({on("a", Kind::failed, 5s), on("x", Kind::delivered)}), "y");
  advance(5s);
  EXPECT_EQ(turn({on("y", Kind::delivered)}), "a");
  EXPECT_EQ(turn({on("a", Kind::dead)}), "");
  const auto backlog = outbox().backlog().at(0);
  EXPECT_EQ(std::tuple(backlog.pending, backlog.dead, backlog.oldest), std::tuple(3, 1, Duration{5s}));

  EXPECT_EQ(outbox().retry("d", std::array{record("a").number, record("c").number}), 2);
  EXPECT_EQ(turn(), "a");
  EXPECT_EQ(turn({on("a", Kind::dead)}), "");
  EXPECT_EQ(outbox().read(record("a").number).failures.size(), 3);
  EXPECT_EQ(outbox().list({.state = MessageState::dead}).at(0).error, "cause");
  EXPECT_EQ(outbox().discard("d", std::array{record("c").number}), 1);
  EXPECT_EQ(turn(), "");
  EXPECT_EQ(outbox().discard("d", std::array{record("a").number, record("b").number}), 2);
  EXPECT_EQ(turn(), "d");
  EXPECT_EQ(outbox().list({.state = MessageState::discarded, .before = record("c").number}).size(), 2);
}

TEST_P(Outbox, ADelayAndAByteBudgetHoldMessagesBack) {
  must(ledger->outbox_put({.destination = "d", .id = "z", .deliver_at = clock.now() + 1s}));
  for (const auto* id : {"a", "b"}) put(id);
  EXPECT_EQ(turn({}, 1).size(), 1);
  EXPECT_EQ(turn().size(), 1);
  advance(1s);
  EXPECT_EQ(turn({on("a", Kind::untried)}), "az");
  EXPECT_EQ(record("a").failures, 0);
}

TEST_P(Outbox, ARelayRunsInProcess) {
  put("a");
  EXPECT_TRUE(is_invalid(Relay::start(open(), {{.name = "d", .url = "nowhere"}}), "url"));
  const auto relay = must(Relay::start(open(), {{.name = "d", .url = "http://127.0.0.1:1", .retry = {}}}));
  while (record("a").state != MessageState::dead) std::this_thread::yield();
  EXPECT_TRUE(icontains(record("a").error, "cannot connect"));
}

INSTANTIATE_TEST_SUITE_P(On, Outbox, every_ledger());

TEST(Retries, FollowTheScheduleAndRetryAfter) {
  const std::array<Duration, 1> schedule{4s};
  EXPECT_EQ(rules::delay_after_failure(schedule, 0, 500, {}, 1'000'000), 5s);
  EXPECT_EQ(rules::delay_after_failure(schedule, 0, 429, 8s, 0), 8s);
  EXPECT_FALSE(rules::delay_after_failure(schedule, 1, 500, {}, 0) ||
               rules::delay_after_failure(schedule, 0, 410, {}, 0));
  const Time now = *parse_time("2027-01-04T13:00:00.5+01:00");
  EXPECT_EQ(rules::read_retry_after("Mon, 04 Jan 2027 12:01:00 GMT", now), 59'500ms);
  EXPECT_EQ(rules::read_retry_after("99999999999999999", now), 24h);
}

}  // namespace
}  // namespace semel::ledger
