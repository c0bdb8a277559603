#include <boost/endian/conversion.hpp>

#include "base/digest.hpp"
#include "ledger/outbox_reader.hpp"
#include "ledger/sqlite/records.hpp"

namespace semel::ledger::sqlite {
namespace {

/// The time comes first, so that the index of ids grows at its end.
std::string new_message_id(Time now) {
  std::array<char, 16> bytes{};
  auto* start = reinterpret_cast<unsigned char*>(bytes.data());
  boost::endian::store_big_s64(start, now.time_since_epoch().count());
  boost::endian::store_big_s64(start + 8, random_number());
  return "msg_" + to_hex(bytes_of(bytes)).substr(3);
}

/// With one writer at a time, a message that is behind another of its key is known to be so when it is added.
class SqliteOutbox final : public OutboxReader<SqliteOutbox> {
 public:
  explicit SqliteOutbox(Database& database) : db_(database) {}

  std::string put(const Message& message) override {
    auto id = message.id.empty() ? new_message_id(now()) : message.id;
    db_.transact([&] { add_message(db_, message, id, {}); });
    return id;
  }

  void turn(std::span<Round> rounds, std::int64_t holder) override {
    const auto has_work = [&](const Round& round) {
      return !round.reports.empty() ||
             db_["SELECT 1 FROM semel_outbox_queue WHERE destination = ?2 AND due_at <= ?1"].integer(now(),
                                                                                                     round.destination);
    };
    if (std::ranges::none_of(rounds, has_work)) return;
    db_.transact([&] {
      const Time at = now();
      for (auto& round : rounds) {
        for (const auto& report : round.reports) record(report, at);
        lease(round, holder, at);
      }
    });
  }

  std::int64_t retry(const std::string& /*destination*/, std::span<const std::int64_t> numbers) override {
    auto& retry = db_[R"sql(
      UPDATE semel_outbox_queue SET due_at = iif(dead OR due_at NOT NULL, ?1, NULL), not_before = min(not_before, ?1),
                                    dead = 0, holder = NULL
      WHERE number = ?2 AND (holder IS NULL OR due_at <= ?1))sql"];
    return count_changed(numbers, [&](std::int64_t number) { return retry.execute(now(), number) == 1; });
  }

  std::int64_t discard(const std::string& /*destination*/, std::span<const std::int64_t> numbers) override {
    auto& held = db_["SELECT 1 FROM semel_outbox_queue WHERE number = ?2 AND holder NOT NULL AND due_at > ?1"];
    return count_changed(
        numbers, [&](std::int64_t number) { return !held.integer(now(), number) && end(number, std::nullopt, now()); });
  }

  void select(std::string_view sql, const auto& each, const auto&... values) {
    Statement statement(db_.connection(), in_dialect(sql, "semel_", '?'));
    auto rows = statement.query(values...);
    while (rows.next()) each(rows);
  }

  void change_timings(std::span<const TimingChange> changes) {
    Statement change(db_.connection(), in_dialect(change_timing_sql, "semel_", '?'));
    db_.transact([&] {
      for (const auto& [number, seen, wanted] : changes) {
        change.execute(number, seen.not_before, seen.due_at, wanted.not_before, wanted.due_at);
      }
    });
  }

  Time now() const { return db_.now(); }

 private:
  std::int64_t count_changed(std::span<const std::int64_t> numbers, const auto& change) {
    return db_.atomically([&] { return std::ranges::count_if(numbers, change); });
  }

  /// With no status, it is discarded.
  bool end(std::int64_t number, std::optional<std::int64_t> status, Time at) {
    auto& keep =
        db_["INSERT INTO semel_outbox_ends SELECT number, ?1, failures, ?3, ?3 IS NULL FROM semel_outbox_queue WHERE "
            "number = ?2"];
    if (keep.execute(at, number, status) == 0) return false;
    // Only the first of a key is due or dead, and only its end makes way for the next.
    const auto next = db_[R"sql(
      SELECT (SELECT min(n.number) FROM semel_outbox_queue n INDEXED BY semel_outbox_lanes
              WHERE n.ordering_key = q.ordering_key AND n.destination = q.destination AND n.number > q.number)
      FROM semel_outbox_queue q WHERE number = ?1 AND ordering_key NOT NULL AND (dead OR due_at NOT NULL))sql"]
                          .integer(number);
    if (next) db_["UPDATE semel_outbox_queue SET due_at = not_before WHERE number = ?1"].execute(*next);
    db_["DELETE FROM semel_outbox_queue WHERE number = ?1"].execute(number);
    return true;
  }

  void record(const Report& report, Time at) {
    if (report.kind == Report::Kind::delivered) {
      end(report.number, report.status, at);
      return;
    }
    const auto kind = static_cast<std::int64_t>(report.kind);
    const auto changed = db_[R"sql(
      UPDATE semel_outbox_queue SET due_at = iif(?4 = 2, NULL, ?1), dead = ?4 = 2, holder = iif(?4 = 4, holder, NULL),
                                    failures = failures + (?4 IN (1, 2))
      WHERE number = ?2 AND holder = ?3)sql"]
                             .execute(at + report.delay, report.number, report.holder, kind);
    if (changed == 0 || (report.kind != Report::Kind::failed && report.kind != Report::Kind::dead)) return;
    db_["INSERT INTO semel_outbox_failures SELECT number, failures, ?1, nullif(?3, 0), ?4 FROM semel_outbox_queue "
        "WHERE number = ?2"]
        .execute(at, report.number, report.status, report.error);
  }

  void lease(Round& round, std::int64_t holder, Time at) {
    std::int64_t bytes = 0;
    for (
        auto rows =
            db_[R"sql(SELECT number, failures, m.id, m.head, m.payload FROM semel_outbox_queue q JOIN semel_outbox m USING (number)
                               WHERE q.destination = ?2 AND due_at <= ?1 ORDER BY due_at LIMIT ?3)sql"]
                .query(at, round.destination, round.wanted);
        bytes < round.wanted_bytes && rows.next(); bytes += std::ssize(rows.bytes(4))) {
      round.claimed.push_back({rows.integer(0), holder, rows.integer(1), std::string(rows.bytes(2)),
                               std::string(rows.bytes(3)), std::string(rows.bytes(4))});
    }
    auto& take = db_["UPDATE semel_outbox_queue SET due_at = ?1, holder = ?3 WHERE number = ?2"];
    for (const auto& delivery : round.claimed) take.execute(at + round.lease, delivery.number, holder);
    round.more = !round.claimed.empty();
  }

  Database& db_;
};

}  // namespace

bool add_message(Database& database, const Message& message, const std::string& id, std::string_view head) {
  const Time now = database.now();
  const auto number =
      database
          ["INSERT INTO semel_outbox VALUES (NULL, ?1, ?2, ?3, nullif(?4, ''), nullif(?5, x''), ?6) "
           "ON CONFLICT (id, destination) DO NOTHING RETURNING number"]
              .integer(now, id, message.destination, message.ordering_key, Blob{head}, Blob{message.payload});
  if (!number) return false;
  database[R"sql(
    INSERT INTO semel_outbox_queue (number, not_before, due_at, ordering_key, destination)
    VALUES (?2, ?1, iif(EXISTS (SELECT 1 FROM semel_outbox_queue WHERE ordering_key = ?3 AND destination = ?4), NULL, ?1),
            nullif(?3, ''), ?4))sql"]
      .execute(std::max(now, message.deliver_at.value_or(now)), *number, message.ordering_key, message.destination);
  return true;
}

std::unique_ptr<OutboxRecords> make_outbox_records(Database& database) {
  return std::make_unique<SqliteOutbox>(database);
}

}  // namespace semel::ledger::sqlite
