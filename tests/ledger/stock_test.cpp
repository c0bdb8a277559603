#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <future>
#include <latch>
#include <map>
#include <random>

#include "fixture.hpp"
#include "ledger/session.hpp"
#include "semel/batcher.hpp"

namespace semel {
namespace {

class Stock : public Conformance {};

/// The documented rules, with nothing kept but the holds themselves.
struct StockModel {
  struct Placed {
    std::map<std::string, std::int64_t> lines;
    Time until;
    Hold state = Hold::held;
  };

  std::int64_t free_units(const std::string& sku) {
    auto units = on_hand[sku];
    for (const auto& [id, hold] : holds) {
      if (hold.state == Hold::held && hold.until > now && hold.lines.contains(sku)) units -= hold.lines.at(sku);
    }
    return units;
  }

  bool fit(const Placed& hold) {
    return std::ranges::all_of(hold.lines, [&](const auto& line) { return free_units(line.first) >= line.second; });
  }

  bool take(const std::string& sku, std::int64_t quantity) {
    const bool fits = free_units(sku) >= quantity;
    on_hand[sku] -= fits ? quantity : 0;
    return fits;
  }

  Hold place(const std::string& id, const std::vector<StockLine>& lines, Duration ttl) {
    Placed hold{{}, now + ttl};
    for (const auto& [sku, quantity] : lines) hold.lines[sku] += quantity;
    if (!holds.contains(id)) return fit(hold) ? (holds[id] = hold).state : Hold::insufficient;
    const auto& old = holds[id];
    if (old.lines != hold.lines) return Hold::mismatch;
    return old.state == Hold::held && old.until <= now ? Hold::expired : old.state;
  }

  Hold end(const std::string& id, bool confirm) {
    if (!holds.contains(id)) return Hold::not_found;
    auto& hold = holds[id];
    if (hold.state != Hold::held) return hold.state;
    const bool late = hold.until <= now;
    if (!confirm) return hold.state = late ? Hold::expired : Hold::released;
    const auto there = [&](const auto& line) { return on_hand[line.first] >= line.second; };
    if (!(late ? fit(hold) : std::ranges::all_of(hold.lines, there))) return hold.state = Hold::expired;
    for (const auto& [sku, quantity] : hold.lines) on_hand[sku] -= quantity;
    return hold.state = Hold::confirmed;
  }

  std::map<std::string, std::int64_t> on_hand;
  std::map<std::string, Placed> holds;
  Time now;
};

TEST_P(Stock, RandomCallsAloneAndInBatchesFollowTheModel) {
  auto ledger = open();
  Batcher batcher(open());
  StockModel model;
  std::mt19937 random(7);  // NOLINT(cert-msc32-c,cert-msc51-cpp): the same cases on every run.
  const auto below = [&](int bound) { return static_cast<int>(random() % bound); };
  const auto sku = [&] { return std::string(1, "abc"[below(3)]); };
  for (const auto* each : {"a", "b", "c"}) must(ledger.stock_set(each, model.on_hand[each] = 8));

  for (int round = 0; round < 120; ++round) {
    const bool batched = round % 2 == 1;
    const int calls = 1 + below(6);
    std::latch queued(1);
    std::latch answered(calls);
    must(batcher.run([&](Ledger& /*ledger*/) { queued.wait(); }));
    for (int call = 0; call < calls; ++call) {
      const auto id = concat("h", (round / 2) + below(6));
      const auto expect = [&](auto expected) {
        return [&answered, expected, round](Result<decltype(expected)> result) {
          EXPECT_EQ(must(std::move(result)), expected) << "round " << round;
          answered.count_down();
        };
      };
      std::vector<StockLine> lines(1 + below(2));
      for (auto& line : lines) line = {sku(), 1 + below(2)};
      const auto& [item, quantity] = lines.front();
      if (const int kind = below(8); kind < 1) {
        const auto done = expect(model.take(item, quantity));
        batched ? batcher.stock_take(item, quantity, done) : done(ledger.stock_take(item, quantity));
      } else if (kind < 6) {
        const auto done = expect(model.place(id, lines, 3s));
        batched ? batcher.stock_hold(id, lines, 3s, done) : done(ledger.stock_hold(id, lines, 3s));
      } else if (kind < 7) {
        const auto done = expect(model.end(id, true));
        batched ? batcher.stock_confirm(id, done) : done(ledger.stock_confirm(id));
      } else {
        const auto done = expect(model.end(id, false));
        batched ? batcher.stock_release(id, done) : done(ledger.stock_release(id));
      }
    }
    queued.count_down();
    answered.wait();
    must(batcher.stock_release("none"));

    const auto item = sku();
    const auto left = must(round % 7 == 0 ? ledger.stock_set(item, model.on_hand[item] = below(4))
                                          : (model.on_hand[item] += 1, ledger.stock_add(item, 1)));
    ASSERT_EQ(left, std::max<std::int64_t>(0, model.free_units(item))) << "round " << round;
    if (round % 3 != 0) continue;
    advance(1s);
    model.now += 1s;
    must(ledger.reap());
  }
  for (const auto& item : ledger.session().stock->list("", 9)) {
    EXPECT_EQ(std::tuple(item.on_hand, item.on_hand - item.held, item.consistent),
              std::tuple(model.on_hand[item.sku], model.free_units(item.sku), true));
  }
  advance(3s);
  must(ledger.reap());
  advance(31 * 24h);
  EXPECT_EQ(must(ledger.reap()), std::ssize(model.holds));
  EXPECT_EQ(must(ledger.stock_available("a")), model.on_hand["a"]);
}

TEST_P(Stock, ManyExpiredHoldsAreClosedAsFarAsEachCallNeeds) {
  auto ledger = open();
  must(ledger.stock_set("tea", 500));
  must(ledger.transact([&] {
    for (int cart = 0; cart < 500; ++cart) must(ledger.stock_hold(concat("h", cart), {{"tea", 1}}, 1s));
    return Result<>();
  }));
  advance(1s);
  EXPECT_EQ(must(ledger.reap(20)), 20);
  EXPECT_TRUE(must(ledger.stock_take("tea", 200)));
  EXPECT_EQ(must(ledger.stock_confirm("h499")), Hold::confirmed);
  EXPECT_EQ(must(ledger.reap(20)), 20);
  EXPECT_EQ(must(ledger.stock_available("tea")), 299);
  EXPECT_FALSE(must(ledger.stock_take("tea", 300)));
  EXPECT_EQ(must(ledger.stock_hold("rest", {{"tea", 299}}, 1h)), Hold::held);
  EXPECT_EQ(must(ledger.stock_confirm("h498")), Hold::expired);
  EXPECT_TRUE(ledger.session().stock->list("", 1).at(0).consistent);
}

TEST_P(Stock, SixtyFourBuyersInFourProcessesBuyExactlyWhatThereIs) {
  must(open().stock_set("tea", 100));
  const auto buy_all = [&](bool batched) {
    std::atomic<int> sold = 0;
    Batcher batcher(open());
    on_threads(16, [&](int /*thread*/) {
      auto mine = open();
      for (Result<bool> taken = true; !taken || *taken;) {
        taken = batched ? batcher.stock_take("tea", 1) : mine.stock_take("tea", 1);
        if (!taken && taken.error().kind != Error::Kind::conflict) _exit(255);
        sold += taken && *taken ? 1 : 0;
      }
    });
    return sold.load();
  };
  for (int process = 0; process < 4; ++process) {
    if (fork() == 0) _exit(buy_all(process % 2 == 0));
  }
  int sold = 0;
  for (int status = 0; wait(&status) > 0;) sold += WIFEXITED(status) ? WEXITSTATUS(status) : 999;
  EXPECT_EQ(sold, 100);
  EXPECT_EQ(must(open().stock_available("tea")), 0);
}

TEST_P(Stock, BasketsInOppositeOrdersNeverDeadlockAndEachHoldEndsOnce) {
  for (const auto* sku : {"a", "b"}) must(open().stock_set(sku, 1'000));
  Batcher batcher(open());
  std::array<std::array<Hold, 30>, 6> ends{};
  on_threads(6, [&](int thread) {
    auto mine = open();
    std::vector<StockLine> lines{{"a", 1}, {"b", 2}};
    if (thread % 2 == 0) std::ranges::reverse(lines);
    for (int i = 0; i < 30; ++i) {
      const auto id = concat("h", i);
      must(thread < 4 ? mine.stock_hold(id, lines, 1min) : batcher.stock_hold(id, lines, 1min));
      ends.at(thread).at(i) = must(thread % 3 == 0 ? mine.stock_release(id) : batcher.stock_confirm(id));
    }
  });
  for (const auto& seen : ends) EXPECT_EQ(seen, ends[0]);
  EXPECT_EQ(must(open().stock_available("b")), 1'000 - (2 * std::ranges::count(ends[0], Hold::confirmed)));
}

TEST_P(Stock, ALockedItemHoldsUpOnlyItsOwnOrders) {
  auto other = connect();
  for (const auto* sku : {"locked", "free"}) must((*other)->stock_set(sku, 2));
  std::promise<bool> waited;
  Batcher batcher(open());
  other->begin();
  must((*other)->stock_take("locked", 1));

  batcher.stock_take("locked", 1, [&](Result<bool> taken) { waited.set_value(taken && *taken); });
  // SQLite has one lock for everything.
  if (on_sqlite()) must(other->sql("COMMIT; BEGIN"));
  EXPECT_TRUE(must(batcher.stock_take("free", 1)));
  must(other->sql("COMMIT"));
  EXPECT_TRUE(waited.get_future().get());
}

TEST_P(Stock, TwoBuyersOfWhatAnExpiredHoldHadDoNotBothGetIt) {
  auto first = connect();
  auto second = open();
  must(second.stock_set("a", 1));
  must(second.stock_hold("h", {{"a", 1}}, 1s));
  advance(1s);
  first->begin();
  EXPECT_TRUE(must((*first)->stock_take("a", 1)));
  auto taken = std::async(std::launch::async, [&] { return must(second.stock_take("a", 1)); });
  EXPECT_EQ(taken.wait_for(100ms), std::future_status::timeout);
  must(first->sql("COMMIT"));
  EXPECT_FALSE(taken.get());
}

TEST_P(Stock, ARollbackUndoesIt) {
  auto ledger = open();
  must(ledger.stock_set("a", 1));
  EXPECT_FALSE(
      ledger.transact([&]() -> Result<> { return must(ledger.stock_take("a", 1)) ? Error{"no"} : Result<>(); }));
  EXPECT_EQ(must(ledger.stock_available("a")), 1);
}

TEST_P(Stock, BadInputNamesItsCauseAndChangesNothing) {
  auto ledger = open();
  Batcher batcher(open());
  must(ledger.stock_set("a", StockLine::max_quantity));
  for (const std::int64_t bad : {0L, -1L, INT64_MAX}) {
    EXPECT_TRUE(is_invalid(ledger.stock_take("a", bad), "quantity"));
    EXPECT_TRUE(is_invalid(batcher.stock_hold("h", {{"a", bad}}, 1s), "quantity"));
  }
  EXPECT_TRUE(is_invalid(ledger.stock_add("a", 1), "more than"));
  EXPECT_TRUE(is_invalid(ledger.stock_hold("h", {}, 1s), "lines"));
  EXPECT_TRUE(is_invalid(ledger.stock_hold("h", {{"a", 1}}, 0s), "ttl"));
  EXPECT_TRUE(is_invalid(ledger.stock_add("z", 1), R"(no item "z")"));
  EXPECT_TRUE(is_invalid(ledger.stock_hold("h", {{"a", 1}, {"z", 1}}, 1s), R"(no item "z")"));
  EXPECT_TRUE(is_invalid(batcher.stock_hold("h", {{"a", 1}, {"z", 1}}, 1s), R"(no item "z")"));
  EXPECT_TRUE(is_invalid(batcher.stock_take("z", 1), R"(no item "z")"));
  EXPECT_EQ(must(ledger.stock_available("a")), StockLine::max_quantity);
}

INSTANTIATE_TEST_SUITE_P(On, Stock, every_ledger());

}  // namespace
}  // namespace semel
