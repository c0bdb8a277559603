#include <algorithm>
#include <map>

#include "ledger/checks.hpp"
#include "ledger/sqlite/records.hpp"

namespace semel::ledger::sqlite {
namespace {

using Action = StockOrder::Action;

/// After it would have expired.

/// Stops counting up to `most` of the item's expired holds, and says how many.
std::int64_t reclaim(Database& db, std::string_view sku, Time now, std::int64_t most) {
  std::int64_t lines = 0;
  std::int64_t units = 0;
  auto& uncount = db[R"sql(UPDATE semel_holds SET counted = 0 WHERE rowid IN (
    SELECT rowid FROM semel_holds WHERE sku = ?2 AND counted AND expires_at <= ?1 LIMIT ?3) RETURNING quantity)sql"];
  for (auto rows = uncount.query(now, sku, most); rows.next(); ++lines) units += rows.integer(0);
  if (lines > 0) db["UPDATE semel_stock SET held = held - ?2 WHERE sku = ?1"].execute(sku, units);
  return lines;
}

void stop_counting(Database& db, const std::string& hold_id) {
  db[R"sql(UPDATE semel_stock SET held = held - h.quantity
           FROM semel_holds h WHERE h.id = ?1 AND h.counted AND h.sku = semel_stock.sku)sql"]
      .execute(hold_id);
  db["UPDATE semel_holds SET counted = 0 WHERE id = ?1"].execute(hold_id);
}

class SqliteStock final : public StockRecords {
 public:
  explicit SqliteStock(Database& database) : db_(database) {}

  std::int64_t set(std::string_view sku, std::int64_t quantity) override {
    return db_.atomically([&] {
      db_["INSERT INTO semel_stock VALUES (?1, ?2, 0) ON CONFLICT DO UPDATE SET on_hand = ?2"].execute(sku, quantity);
      return available(sku);
    });
  }

  std::int64_t add(std::string_view sku, std::int64_t quantity) override {
    return db_.atomically([&] {
      const auto total =
          db_["UPDATE semel_stock SET on_hand = on_hand + ?2 WHERE sku = ?1 RETURNING on_hand"].integer(sku, quantity);
      if (total > StockLine::max_quantity) refuse("an item cannot have more than 10^15 units on hand");
      return available(sku);
    });
  }

  std::int64_t available(std::string_view sku) override {
    const auto units = db_[R"sql(
      SELECT on_hand - held + (SELECT ifnull(sum(quantity), 0) FROM semel_holds
                               WHERE sku = ?2 AND counted AND expires_at <= ?1)
      FROM semel_stock WHERE sku = ?2)sql"]
                           .integer(db_.now(), sku);
    if (!units) throw unknown_item(sku);
    return std::max<std::int64_t>(0, *units);
  }

  Hold apply(const StockOrder& order) override {
    return db_.atomically([&] { return carry_out(order); });
  }

  std::vector<Result<Hold>> apply_all(std::span<const StockOrder> orders) override {
    std::vector<Result<Hold>> outcomes;
    db_.transact([&] {
      for (const auto& order : orders) {
        // An order finds an unknown item before it has changed anything.
        const auto& outcome = outcomes.emplace_back(guarded([&] { return carry_out(order); }));
        if (!outcome && outcome.error().kind != Error::Kind::invalid) throw Failure(outcome.error().message);
      }
    });
    return outcomes;
  }

  std::int64_t count_sold_out() override {
    return db_["SELECT count(*) FROM semel_stock WHERE on_hand = 0"].integer().value_or(0);
  }

  std::vector<StockItem> list(std::string_view after, std::int64_t limit) override {
    auto rows = db_[R"sql(
      SELECT sku, on_hand,
             (SELECT ifnull(sum(quantity), 0) FROM semel_holds h WHERE h.sku = s.sku AND counted AND expires_at > ?1),
             held = (SELECT ifnull(sum(quantity), 0) FROM semel_holds h WHERE h.sku = s.sku AND counted)
      FROM semel_stock s WHERE sku > ?2 ORDER BY sku LIMIT ?3)sql"]
                    .query(db_.now(), after, limit);
    std::vector<StockItem> items;
    while (rows.next()) {
      items.push_back({std::string(rows.bytes(0)), rows.integer(1), rows.integer(2), rows.integer(3) != 0});
    }
    return items;
  }

 private:
  struct StoredHold {
    std::vector<StockLine> lines;
    /// As stored: an expired hold is `held` until it is ended.
    Hold state = Hold::not_found;
    bool late = false;
  };

  Hold carry_out(const StockOrder& order) {
    const Time now = db_.now();
    if (order.action == Action::hold) return place(order, now);
    if (order.action != Action::take) return end(order.hold_id, order.action == Action::confirm, now);
    if (!all_free(order.lines, now)) return Hold::insufficient;
    take(order.lines);
    return Hold::confirmed;
  }

  void take(const std::vector<StockLine>& lines) {
    for (const auto& [sku, quantity] : lines) {
      db_["UPDATE semel_stock SET on_hand = on_hand - ?2 WHERE sku = ?1"].execute(sku, quantity);
    }
  }

  /// It reclaims no more expired holds than it needs.
  bool all_free(const std::vector<StockLine>& lines, Time now) {
    auto& lack = db_["SELECT ?2 - on_hand + held FROM semel_stock WHERE sku = ?1"];
    return std::ranges::all_of(lines, [&](const StockLine& line) {
      const auto lacking = lack.integer(line.sku, line.quantity);
      if (!lacking) throw unknown_item(line.sku);
      // Each hold has a unit or more.
      return *lacking <= 0 || (reclaim(db_, line.sku, now, *lacking) > 0 && lack.integer(line.sku, line.quantity) <= 0);
    });
  }

  StoredHold find(const std::string& id, Time now) {
    StoredHold hold;
    auto rows =
        db_["SELECT sku, quantity, state, expires_at <= ?1 OR NOT counted FROM semel_holds WHERE id = ?2 ORDER BY sku"]
            .query(now, id);
    while (rows.next()) {
      hold.lines.push_back({std::string(rows.bytes(0)), rows.integer(1)});
      hold.state = hold_named(rows.bytes(2));
      hold.late = hold.late || rows.integer(3) != 0;
    }
    return hold;
  }

  Hold place(const StockOrder& order, Time now) {
    if (const auto stored = find(order.hold_id, now); stored.state != Hold::not_found) {
      if (stored.lines != order.lines) return Hold::mismatch;
      return stored.state == Hold::held && stored.late ? Hold::expired : stored.state;
    }
    if (!all_free(order.lines, now)) return Hold::insufficient;
    for (const auto& [sku, quantity] : order.lines) {
      db_["UPDATE semel_stock SET held = held + ?2 WHERE sku = ?1"].execute(sku, quantity);
      db_["INSERT INTO semel_holds (id, sku, quantity, expires_at) VALUES (?1, ?2, ?3, ?4)"].execute(
          order.hold_id, sku, quantity, now + order.ttl);
    }
    return Hold::held;
  }

  Hold end(const std::string& id, bool confirm, Time now) {
    const auto hold = find(id, now);
    if (hold.state != Hold::held) return hold.state;
    stop_counting(db_, id);

    const auto on_hand = [&](const StockLine& line) {
      return db_["SELECT on_hand FROM semel_stock WHERE sku = ?1"].integer(line.sku) >= line.quantity;
    };
    auto outcome = confirm || hold.late ? Hold::expired : Hold::released;
    if (confirm && (hold.late ? all_free(hold.lines, now) : std::ranges::all_of(hold.lines, on_hand))) {
      outcome = Hold::confirmed;
      take(hold.lines);
    }
    db_["UPDATE semel_holds SET state = ?2 WHERE id = ?1"].execute(id, name_of(outcome));
    return outcome;
  }

  Database& db_;
};

}  // namespace

std::unique_ptr<StockRecords> make_stock_records(Database& database) { return std::make_unique<SqliteStock>(database); }

std::int64_t reclaim_holds(Database& database, std::int64_t most) {
  std::map<std::string, std::int64_t> lines_by_item;
  const Time now = database.times().early;
  for (auto rows = database["SELECT sku FROM semel_holds WHERE counted AND expires_at <= ?1 LIMIT ?2"].query(now, most);
       rows.next();) {
    ++lines_by_item[std::string(rows.bytes(0))];
  }
  if (lines_by_item.empty()) return 0;
  return database.atomically([&] {
    std::int64_t reclaimed = 0;
    for (const auto& [sku, lines] : lines_by_item) reclaimed += reclaim(database, sku, now, lines);
    return reclaimed;
  });
}

std::int64_t reap_holds(Database& database, std::int64_t most) {
  auto& oldest = database["SELECT id FROM semel_holds WHERE expires_at <= ?1 LIMIT 1"];
  const Time long_ago = database.times().early - rules::hold_retention;
  const auto next = [&]() -> std::optional<std::string> {
    auto rows = oldest.query(long_ago);
    return rows.next() ? std::optional(std::string(rows.bytes(0))) : std::nullopt;
  };
  if (!next()) return 0;
  return database.atomically([&] {
    std::int64_t reaped = 0;
    for (auto id = next(); id && reaped < most; id = next(), ++reaped) {
      stop_counting(database, *id);
      database["DELETE FROM semel_holds WHERE id = ?1"].execute(*id);
    }
    return reaped;
  });
}

}  // namespace semel::ledger::sqlite
