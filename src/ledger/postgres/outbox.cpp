#include <algorithm>

#include "ledger/outbox_reader.hpp"
#include "ledger/postgres/records.hpp"

namespace semel::ledger::postgres {
namespace {

Command round_command(Round& round, std::int64_t holder) {
  auto& reports = round.reports;
  std::ranges::partition(reports, [](const Report& report) { return report.kind == Report::Kind::delivered; });
  return {"SELECT * FROM semel.relay_round($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)",
          round.destination,
          holder,
          round.lease,
          round.wanted,
          round.wanted_bytes,
          round.from,
          array_of(reports, &Report::number),
          array_of(reports, &Report::holder),
          array_of(reports, [](const Report& report) { return static_cast<int>(report.kind); }),
          array_of(reports, &Report::delay),
          array_of(reports, &Report::status),
          array_of(reports, &Report::error)};
}

class PostgresOutbox final : public OutboxReader<PostgresOutbox> {
 public:
  explicit PostgresOutbox(Connection& connection) : connection_(connection) {}

  std::string put(const Message& message) override {
    return connection_
        .query("SELECT semel.outbox_put($1, $2, $3, nullif($4, ''), $5)", message.destination, Bytes{message.payload},
               message.ordering_key, message.id, message.deliver_at)
        .only()
        .text(0);
  }

  void turn(std::span<Round> rounds, std::int64_t holder) override {
    const auto active = with_work(rounds);
    if (active.empty() || try_rounds(active, holder)) return;
    // One destination's lock must not stop the others. The relay lets one that is locked out rest for a while.
    for (auto* round : active) round->locked_out = active.size() == 1 || !try_rounds({&round, 1}, holder);
  }

  std::int64_t retry(const std::string& destination, std::span<const std::int64_t> numbers) override {
    return connection_.query("SELECT semel.retry_messages($1, $2)", destination, array_of(numbers, std::identity()))
        .only()
        .integer(0);
  }

  std::int64_t discard(const std::string& destination, std::span<const std::int64_t> numbers) override {
    return connection_.query("SELECT semel.discard_messages($1, $2)", destination, array_of(numbers, std::identity()))
        .only()
        .integer(0);
  }

  void select(std::string_view sql, const auto& each, const auto&... values) {
    auto rows = connection_.query(in_dialect(sql, "semel.", '$').c_str(), values...);
    while (rows.next()) each(rows);
  }

  void change_timings(std::span<const TimingChange> changes) {
    const auto sql = in_dialect(change_timing_sql, "semel.", '$');
    std::vector<Command> commands;
    commands.reserve(changes.size() + 1);
    commands.emplace_back("SELECT set_config('lock_timeout', '100ms', true)");
    for (const auto& [number, seen, wanted] : changes) {
      commands.emplace_back(sql.c_str(), number, seen.not_before, seen.due_at, wanted.not_before, wanted.due_at);
    }
    connection_.run(commands);
  }

  Time now() { return connection_.query("SELECT semel.clock()").only().time(0); }

 private:
  /// In one commit. False if another transaction's lock was in the way.
  bool try_rounds(std::span<Round* const> rounds, std::int64_t holder) {
    std::vector<Command> commands;
    commands.reserve(rounds.size());
    for (auto* round : rounds) commands.push_back(round_command(*round, holder));
    auto results = guarded([&] { return connection_.run(commands); });
    if (!results && results.error().kind == Error::Kind::conflict) return false;
    auto all_rows = or_throw(std::move(results));
    for (std::size_t i = 0; i < rounds.size(); ++i) {
      auto& rows = all_rows[i];
      while (!rows.only().is_null(0)) {
        rounds[i]->claimed.push_back(
            {rows.integer(0), holder, rows.integer(1), rows.text(2), rows.text(3), rows.text(4)});
      }
      rounds[i]->next_from = rows.time(5);
      rounds[i]->more = rows.integer(6) == 1;
    }
    return true;
  }

  /// Those that only ask for messages are looked at in one statement, which is all that an idle relay costs.
  std::vector<Round*> with_work(std::span<Round> rounds) {
    std::vector<Round*> active;
    std::vector<Round*> asking;
    for (auto& round : rounds) (round.reports.empty() ? asking : active).push_back(&round);
    if (asking.empty()) return active;
    auto rows = connection_.query("SELECT * FROM semel.relay_due($1, $2)", array_of(asking, &Round::destination),
                                  array_of(asking, &Round::from));
    for (auto* round : asking) {
      if (rows.only().integer(0) == 1) active.push_back(round);
      round->next_from = rows.time(1);
    }
    std::ranges::sort(active);
    return active;
  }

  Connection& connection_;
};

}  // namespace

std::unique_ptr<OutboxRecords> make_outbox_records(Connection& connection) {
  return std::make_unique<PostgresOutbox>(connection);
}

}  // namespace semel::ledger::postgres
