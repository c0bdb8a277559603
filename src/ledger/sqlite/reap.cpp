#include "base/text.hpp"
#include "ledger/sqlite/records.hpp"

namespace semel::ledger::sqlite {

std::int64_t reap_where(Database& database, std::string_view table, std::string_view condition, std::int64_t most) {
  const auto chosen = concat("SELECT rowid FROM ", table, " WHERE ", condition, " LIMIT ?2");
  // Looking first keeps an idle reaper from waiting for the write lock.
  if (!Statement(database.connection(), chosen).integer(database.now(), most)) return 0;
  Statement reap(database.connection(), concat("DELETE FROM ", table, " WHERE rowid IN (", chosen, ")"));
  return database.atomically([&] { return reap.execute(database.now(), most); });
}

std::int64_t reap_records(Database& database, std::int64_t most) {
  const auto reclaimed = reclaim_holds(database, most);
  return reclaimed + reap_where(database, "semel_once", "is_json IS NOT NULL AND expires_at <= ?1", most) +
         reap_where(database, "semel_inbox", "expires_at <= ?1", most) + reap_holds(database, most) +
         reap_where(database, "semel_outbox_ends", concat("ended_at <= ?1 - ", Duration{std::chrono::days{7}}.count()),
                    most);
}

}  // namespace semel::ledger::sqlite
