#include <array>

#include "base/json.hpp"
#include "base/text.hpp"
#include "ledger/checks.hpp"
#include "ledger/postgres/records.hpp"

namespace semel::ledger::postgres {
namespace {

using Action = StockOrder::Action;

constexpr std::array<std::string_view, 4> action_names{"take", "hold", "confirm", "release"};

std::string lines_as_json(const std::vector<StockLine>& lines) {
  std::string out;
  for (const auto& [sku, quantity] : lines) {
    append(out, out.empty() ? "[" : ",", R"({"sku":)", json_quoted(sku), R"(,"quantity":)", quantity, "}");
  }
  return out + "]";
}

class PostgresStock final : public StockRecords {
 public:
  explicit PostgresStock(Connection& connection) : connection_(connection) {}

  std::int64_t set(std::string_view sku, std::int64_t quantity) override {
    return connection_.query("SELECT semel.stock_set($1, $2)", sku, quantity).only().integer(0);
  }

  std::int64_t add(std::string_view sku, std::int64_t quantity) override {
    return connection_.query("SELECT semel.stock_add($1, $2)", sku, quantity).only().integer(0);
  }

  std::int64_t available(std::string_view sku) override {
    return connection_.query("SELECT semel.stock_available($1)", sku).only().integer(0);
  }

  Hold apply(const StockOrder& order) override {
    if (order.action == Action::take) {
      const auto& [sku, quantity] = order.lines.front();
      const bool taken = connection_.query("SELECT semel.stock_take($1, $2)", sku, quantity).only().integer(0) == 1;
      return taken ? Hold::confirmed : Hold::insufficient;
    }
    const char* ending =
        order.action == Action::confirm ? "SELECT semel.stock_confirm($1)" : "SELECT semel.stock_release($1)";
    auto rows = order.action == Action::hold ? connection_.query("SELECT semel.stock_hold($1, $2::jsonb, $3)",
                                                                 order.hold_id, lines_as_json(order.lines), order.ttl)
                                             : connection_.query(ending, order.hold_id);
    return hold_named(rows.only().bytes(0));
  }

  std::vector<Result<Hold>> apply_all(std::span<const StockOrder> orders) override {
    struct Line {
      std::string_view action;
      std::string_view hold_id;
      int number;
      std::string_view sku;
      std::int64_t quantity;
      Duration ttl;
    };
    std::vector<Line> lines;
    for (const auto& order : orders) {
      const auto action = action_names.at(static_cast<std::size_t>(order.action));
      if (order.lines.empty()) lines.push_back({action, order.hold_id, 1, "", 1, order.ttl});
      for (int number = 0; const auto& [sku, quantity] : order.lines) {
        lines.push_back({action, order.hold_id, ++number, sku, quantity, order.ttl});
      }
    }
    auto rows =
        connection_.query("SELECT * FROM semel.stock_batch($1, $2, $3, $4, $5, $6)", array_of(lines, &Line::action),
                          array_of(lines, &Line::hold_id), array_of(lines, &Line::number), array_of(lines, &Line::sku),
                          array_of(lines, &Line::quantity), array_of(lines, &Line::ttl));
    std::vector<Result<Hold>> outcomes;
    while (rows.next()) {
      const auto outcome = rows.bytes(0);
      if (outcome == "busy") {
        outcomes.emplace_back(Error{"another transaction has kept an item locked", Error::Kind::conflict});
        continue;
      }
      outcomes.push_back(outcome.starts_with('?') ? unknown_item(outcome.substr(1)).error()
                                                  : Result(hold_named(outcome)));
    }
    return outcomes;
  }

  std::int64_t count_sold_out() override {
    return connection_.query("SELECT count(*) FROM semel.stock WHERE on_hand = 0").only().integer(0);
  }

  std::vector<StockItem> list(std::string_view after, std::int64_t limit) override {
    auto rows = connection_.query(R"sql(
      WITH page AS (SELECT * FROM semel.stock WHERE sku > $1 ORDER BY sku LIMIT $2)
      SELECT sku, on_hand, coalesce(live, 0)::bigint, held = coalesce(total, 0) FROM page LEFT JOIN (
        SELECT sku, sum(quantity) FILTER (WHERE expires_at > (SELECT semel.clock())), sum(quantity) FROM semel.holds
        WHERE counted AND sku > $1 AND sku <= (SELECT max(sku) FROM page) GROUP BY sku) h(sku, live, total) USING (sku)
      ORDER BY sku)sql",
                                  after, limit);
    std::vector<StockItem> items;
    while (rows.next()) items.push_back({rows.text(0), rows.integer(1), rows.integer(2), rows.integer(3) == 1});
    return items;
  }

 private:
  Connection& connection_;
};

}  // namespace

std::unique_ptr<StockRecords> make_stock_records(Connection& connection) {
  return std::make_unique<PostgresStock>(connection);
}

}  // namespace semel::ledger::postgres
