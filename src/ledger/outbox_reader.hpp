#pragma once

#include "base/text.hpp"
#include "ledger/outbox.hpp"
#include "rules/retries.hpp"

namespace semel::ledger {

/// It applies only if the message's timing is still as it was `seen`.
struct TimingChange {
  std::int64_t number = 0;
  rules::Timing seen;
  rules::Timing wanted;
};

/// The queries that both stores' SQL can say alike. `Store` gives `select(sql, values...)`, which turns `@` into the
/// start of a table's name and `$` into its mark for a parameter, and calls back with each row. Its `change_timings`
/// runs `change_timing_sql` for each change, in one commit.
template <class Store>
class OutboxReader : public OutboxRecords {
 public:
  std::vector<MessageRecord> list(const MessageFilter& filter) override {
    const auto sql = concat(R"sql(
      SELECT m.number, m.id, m.destination, m.ordering_key, m.created_at, length(m.payload), q.dead, e.discarded,
             coalesce(q.failures, e.failures), q.due_at, e.ended_at, coalesce(e.status, f.status),
             CASE WHEN e.status IS NULL THEN f.error END
      FROM ()sql",
                            page_query(filter), R"sql() page JOIN @outbox m ON m.number = page.number
      LEFT JOIN @outbox_queue q ON q.number = m.number LEFT JOIN @outbox_ends e ON e.number = m.number
      LEFT JOIN @outbox_failures f ON f.number = m.number AND f.attempt = coalesce(q.failures, e.failures)
      ORDER BY 1 DESC)sql");
    std::vector<MessageRecord> records;
    const auto keep = [&](const auto& row) {
      const auto text = [&](int column) { return std::string(row.bytes(column)); };
      const auto its_state = static_cast<MessageState>(row.is_null(7) ? row.integer(6) : 2 + row.integer(7));
      records.push_back({row.integer(0), text(1), text(2), text(3), its_state, row.time(4), row.integer(5),
                         row.integer(8), optional_time(row, 9), optional_time(row, 10),
                         static_cast<int>(row.integer(11)), text(12)});
    };
    store().select(sql, keep, filter.id, filter.destination, filter.since, filter.until, filter.before, filter.limit);
    return records;
  }

  MessageContent read(std::int64_t number) override {
    MessageContent content;
    const auto keep = [&](const auto& row) { content = {std::string(row.bytes(0)), std::string(row.bytes(1))}; };
    store().select("SELECT head, payload FROM @outbox WHERE number = $1", keep, number);
    const auto add = [&](const auto& row) {
      content.failures.push_back({row.time(0), static_cast<int>(row.integer(1)), std::string(row.bytes(2))});
    };
    store().select("SELECT failed_at, status, error FROM @outbox_failures WHERE number = $1 ORDER BY attempt", add,
                   number);
    return content;
  }

  std::vector<Backlog> backlog() override {
    std::vector<Backlog> all;
    const Time now = store().now();
    const auto keep = [&](const auto& row) {
      const auto oldest = row.is_null(3) ? Duration{} : std::max(Duration{}, now - row.time(3));
      all.push_back({std::string(row.bytes(0)), row.integer(1) - row.integer(2), row.integer(2), oldest});
    };
    store().select(R"sql(
      SELECT destination, count(*), count(*) FILTER (WHERE dead), min(not_before) FILTER (WHERE NOT dead)
      FROM @outbox_queue GROUP BY destination ORDER BY destination)sql",
                   keep);
    return all;
  }

  std::vector<std::string> destinations() override {
    std::vector<std::string> names;
    // One probe of the index for each, however many messages they have.
    for (std::string last;; last = names.back()) {
      const auto known = names.size();
      store().select(
          "SELECT destination FROM @outbox_queue WHERE due_at IS NOT NULL AND destination > $1 ORDER BY destination "
          "LIMIT 1",
          [&](const auto& row) { names.emplace_back(row.bytes(0)); }, last);
      if (names.size() == known || known == max_listed_destinations) return names;
    }
  }

  std::int64_t correct_timings(std::int64_t after, Duration lease) override {
    std::vector<std::pair<TimingChange, rules::MessageHistory>> waiting;
    std::int64_t examined = 0;
    const auto examine = [&](const auto& row) {
      ++examined;
      after = row.integer(0);
      if (row.is_null(3)) return;
      const TimingChange change{after, {row.time(1), optional_time(row, 2)}};
      waiting.push_back({change, {row.time(3), optional_time(row, 4), !row.is_null(5)}});
    };
    // Only a message that has long to wait is looked up in the other tables.
    store().select(R"sql(
      SELECT number, not_before, due_at,
             (SELECT created_at FROM @outbox m WHERE m.number = q.number AND coalesce(q.due_at, q.not_before) >= $2),
             (SELECT failed_at FROM @outbox_failures f WHERE f.number = q.number AND f.attempt = q.failures AND q.due_at >= $2),
             holder
      FROM @outbox_queue q WHERE number > $1 ORDER BY number LIMIT $3)sql",
                   examine, after, store().now() + rules::least_corrected_step, timings_in_a_page);
    const std::int64_t next = examined < timings_in_a_page ? 0 : after;
    if (waiting.empty()) return next;

    const Time now = store().now();
    std::vector<TimingChange> changes;
    for (auto& [change, history] : waiting) {
      change.wanted = rules::correct_timing(change.seen, history, lease, now);
      if (change.wanted != change.seen) changes.push_back(change);
    }
    if (!changes.empty()) store().change_timings(changes);
    return next;
  }

 protected:
  static constexpr std::string_view change_timing_sql = R"sql(
    UPDATE @outbox_queue SET not_before = $4, due_at = $5
    WHERE number = $1 AND not_before = $2 AND (due_at = $3 OR (due_at IS NULL AND $3 IS NULL)))sql";

  static std::string in_dialect(std::string_view sql, std::string_view table_start, char parameter_mark) {
    std::string out;
    for (const char c : sql) {
      if (c == '@') {
        out += table_start;
      } else {
        out += c == '$' ? parameter_mark : c;
      }
    }
    return out;
  }

 private:
  static constexpr std::size_t max_listed_destinations = 1'000;
  static constexpr std::int64_t timings_in_a_page = 1'000;

  friend Store;
  OutboxReader() = default;

  Store& store() { return static_cast<Store&>(*this); }

  static std::optional<Time> optional_time(const auto& row, int column) {
    return row.is_null(column) ? std::nullopt : std::optional(row.time(column));
  }

  /// The numbers of a page. The walk goes down the smallest table that has the state, and "+ 0" keeps PostgreSQL from
  /// walking all the newer messages beside it.
  static std::string page_query(const MessageFilter& filter) {
    constexpr std::array tables{"@outbox_queue d WHERE NOT d.dead", "@outbox_queue d WHERE d.dead",
                                "@outbox_ends d WHERE NOT d.discarded", "@outbox_ends d WHERE d.discarded"};
    const auto* number = filter.state ? "d.number" : "m.number";
    auto sql = concat("SELECT ", number, " + 0 AS number FROM @outbox m");
    if (filter.state) {
      append(sql, ", ", tables.at(static_cast<std::size_t>(*filter.state)), " AND m.number = d.number",
             filter.id ? "" : " + 0");
    } else {
      sql += " WHERE true";
    }
    append(sql, filter.id ? " AND m.id = $1" : "", filter.destination ? " AND m.destination = $2" : "",
           filter.since ? " AND m.created_at >= $3" : "", filter.until ? " AND m.created_at < $4" : "",
           filter.before ? concat(" AND ", number, " < $5") : "", " ORDER BY ", number, " DESC LIMIT $6");
    return sql;
  }
};

}  // namespace semel::ledger
