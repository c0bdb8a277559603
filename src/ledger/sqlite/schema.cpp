#include "ledger/sqlite/schema.hpp"

#include <array>
#include <span>

#include "base/text.hpp"

namespace semel::ledger::sqlite {
namespace {

// Step N takes a ledger from version N - 1 to N. A released step never changes. Times are microseconds since the epoch.
constexpr std::array migrations{R"sql(
CREATE TABLE semel_version (version INTEGER NOT NULL);
INSERT INTO semel_version VALUES (0);

CREATE TABLE semel_keys (
  id          INTEGER PRIMARY KEY,
  digest      BLOB NOT NULL UNIQUE,
  attempt     INTEGER NOT NULL,
  state       INTEGER NOT NULL,
  lease_until INTEGER NOT NULL,
  expires_at  INTEGER NOT NULL,
  retention   INTEGER NOT NULL,
  created_at  INTEGER NOT NULL,
  fingerprint BLOB NOT NULL,
  tenant      TEXT NOT NULL,
  principal   TEXT NOT NULL,
  use_case    TEXT NOT NULL,
  key         TEXT NOT NULL,
  request     TEXT NOT NULL,
  status      INTEGER,
  headers     BLOB,
  body        BLOB
);
CREATE INDEX semel_keys_by_expiry ON semel_keys (expires_at);
)sql"};

constexpr auto current_version = std::ssize(migrations);

std::int64_t stored_version(sqlite3* connection) {
  if (!Statement(connection, "SELECT 1 FROM sqlite_master WHERE name = 'semel_version'").query().next()) return 0;
  Statement read(connection, "SELECT version FROM semel_version");
  auto rows = read.query();
  if (!rows.next() || rows.integer(0) < 1) throw Failure("its table semel_version is damaged");
  const auto version = rows.integer(0);
  if (version > current_version) {
    throw Failure(concat("it was written by a newer Semel (ledger version ", version, ", and this one knows up to ",
                         current_version, "); upgrade Semel"));
  }
  return version;
}

}  // namespace

bool check_schema(const Database& database, bool migrate) {
  const auto version = stored_version(database.connection());
  if (version < current_version && !migrate) {
    throw Failure(
        concat("it is at version ", version, " and this Semel needs ", current_version, "; run `semel migrate`"));
  }
  return version == current_version;
}

void prepare_schema(Database& database, bool migrate) {
  const bool current = check_schema(database, migrate);
  database.use_write_ahead_log();
  if (current) return;
  auto* connection = database.connection();
  database.transact([&] {
    // Read again under the lock: another instance may have been first.
    for (const char* step : std::span(migrations).subspan(stored_version(connection))) execute(connection, step);
    Statement(connection, "UPDATE semel_version SET version = ?1").execute(current_version);
  });
}

}  // namespace semel::ledger::sqlite
