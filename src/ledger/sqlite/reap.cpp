#include "base/text.hpp"
#include "ledger/sqlite/records.hpp"

namespace semel::ledger::sqlite {
namespace {

constexpr std::string_view payload_bytes =
    "(SELECT length(payload) FROM semel_outbox m WHERE m.number = semel_outbox_ends.number)";

/// Deletes rows, and adds up what it deleted.
class Reaper {
 public:
  Reaper(Database& database, ReapLimit limit) : db_(database), limit_(limit) {}

  /// In `condition`, ?1 is the time. `bytes` is a row's size.
  void reap(std::string_view table, std::string_view condition, std::string_view bytes = "0") {
    const Time now = db_.times().early;
    const auto from = concat(" FROM ", table, " WHERE ", condition, " LIMIT ?2");
    // Looking first also keeps an idle reaper from waiting for the write lock.
    Statement look(db_.connection(), concat("SELECT ", bytes, from));
    Reaped found;
    for (auto rows = look.query(now, limit_.records); found.bytes < limit_.bytes && rows.next(); ++found.records) {
      found.bytes += rows.integer(0);
    }
    if (found.records == 0) return;
    Statement remove(db_.connection(), concat("DELETE FROM ", table, " WHERE rowid IN (SELECT rowid", from, ")"));
    total.records += db_.atomically([&] { return remove.execute(now, found.records); });
    total.bytes += found.bytes;
  }

  void reap_shared_kinds() {
    total.records += reclaim_holds(db_, limit_.records);
    reap("semel_once", "is_json IS NOT NULL AND expires_at <= ?1", "length(receipt)");
    reap("semel_inbox", "expires_at <= ?1");
    total.records += reap_holds(db_, limit_.records);
    reap("semel_outbox_ends", concat("ended_at <= ?1 - ", rules::delivered_retention.count()), payload_bytes);
  }

  Reaped total;

 private:
  Database& db_;
  ReapLimit limit_;
};

void reap_variants(Database& database, std::int64_t most) {
  const auto last = database[R"sql(SELECT max(expires_at) FROM (SELECT expires_at FROM semel_webhook_variants
                                   WHERE expires_at <= ?1 ORDER BY expires_at LIMIT ?2))sql"]
                        .integer(database.times().early, most);
  if (last) {
    database.transact([&] { database["DELETE FROM semel_webhook_variants WHERE expires_at <= ?1"].execute(*last); });
  }
}

}  // namespace

Reaped reap_records(Database& database, ReapLimit limit) {
  Reaper reaper(database, limit);
  reaper.reap_shared_kinds();
  return reaper.total;
}

Reaped reap_for_gateway(Database& database, ReapLimit limit, bool short_of_space) {
  Reaper reaper(database, limit);
  reaper.reap("semel_keys", "status IS NOT NULL AND expires_at <= ?1", "length(body)");
  reaper.reap("semel_keys", "status IS NULL AND expires_at <= ?1");
  reaper.reap("semel_webhook_ids", "expires_at <= ?1");
  reap_variants(database, limit.records);
  reaper.reap_shared_kinds();
  if (short_of_space) {
    // The newest message stays, or its number would be given to the next, which a late report would then end.
    reaper.reap("semel_outbox_ends", R"sql(
      number IN (SELECT number FROM semel_outbox_ends ORDER BY number DESC LIMIT 5000)
      AND number < (SELECT max(number) FROM semel_outbox)
      AND (SELECT length(head) FROM semel_outbox m WHERE m.number = semel_outbox_ends.number) > 0)sql",
                payload_bytes);
  }
  return reaper.total;
}

}  // namespace semel::ledger::sqlite
