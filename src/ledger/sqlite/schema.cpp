#include "ledger/sqlite/schema.hpp"

#include <array>
#include <span>

#include "ledger/checks.hpp"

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
CREATE INDEX semel_keys_answered ON semel_keys (expires_at) WHERE status IS NOT NULL;
CREATE INDEX semel_keys_unanswered ON semel_keys (expires_at) WHERE status IS NULL;

CREATE TABLE semel_once (
  id          INTEGER PRIMARY KEY,
  key         TEXT NOT NULL,
  principal   TEXT NOT NULL,
  use_case    TEXT NOT NULL,
  tenant      TEXT NOT NULL,
  expires_at  INTEGER NOT NULL,
  fingerprint BLOB NOT NULL,
  is_json     INTEGER,
  receipt     BLOB,
  UNIQUE (key, principal, use_case, tenant)
);
CREATE INDEX semel_once_by_expiry ON semel_once (expires_at) WHERE is_json IS NOT NULL;
CREATE INDEX semel_once_unfinished ON semel_once (id) WHERE is_json IS NULL;

CREATE TABLE semel_inbox (
  event_id   TEXT NOT NULL,
  source     TEXT NOT NULL,
  expires_at INTEGER NOT NULL,
  UNIQUE (event_id, source)
);
CREATE INDEX semel_inbox_by_expiry ON semel_inbox (expires_at);

-- held is the sum of the item's counted lines in semel_holds.
CREATE TABLE semel_stock (
  sku     TEXT PRIMARY KEY,
  on_hand INTEGER NOT NULL CHECK (on_hand >= 0),
  held    INTEGER NOT NULL DEFAULT 0
) WITHOUT ROWID;

CREATE TABLE semel_holds (
  id         TEXT NOT NULL,
  sku        TEXT NOT NULL,
  quantity   INTEGER NOT NULL,
  expires_at INTEGER NOT NULL,
  state      TEXT NOT NULL DEFAULT 'held',
  counted    INTEGER NOT NULL DEFAULT 1,
  UNIQUE (id, sku)
);
CREATE INDEX semel_holds_counted ON semel_holds (sku, expires_at) WHERE counted;
CREATE INDEX semel_holds_by_expiry ON semel_holds (expires_at);

CREATE TABLE semel_revisions (
  name     TEXT NOT NULL,
  revision INTEGER NOT NULL,
  snapshot TEXT NOT NULL,
  UNIQUE (name, revision)
);

-- A message never changes. It has a row in the queue until it has one among the ends.
CREATE TABLE semel_outbox (
  number       INTEGER PRIMARY KEY,
  created_at   INTEGER NOT NULL,
  id           TEXT NOT NULL,
  destination  TEXT NOT NULL,
  ordering_key TEXT,
  head         BLOB,
  payload      BLOB NOT NULL,
  UNIQUE (id, destination)
);

-- due_at is the next attempt or the end of a lease. It is NULL for a dead letter, and behind another of its key.
CREATE TABLE semel_outbox_queue (
  number       INTEGER PRIMARY KEY,
  not_before   INTEGER NOT NULL,
  due_at       INTEGER,
  ordering_key TEXT,
  destination  TEXT NOT NULL,
  holder       INTEGER,
  failures     INTEGER NOT NULL DEFAULT 0,
  dead         INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX semel_outbox_due ON semel_outbox_queue (destination, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX semel_outbox_lanes ON semel_outbox_queue (ordering_key, destination) WHERE ordering_key IS NOT NULL;
CREATE INDEX semel_outbox_dead ON semel_outbox_queue (number) WHERE dead;

CREATE TABLE semel_outbox_ends (
  number    INTEGER PRIMARY KEY,
  ended_at  INTEGER NOT NULL,
  failures  INTEGER NOT NULL,
  status    INTEGER,
  discarded INTEGER NOT NULL
);
CREATE INDEX semel_outbox_ends_by_time ON semel_outbox_ends (ended_at);

CREATE TABLE semel_outbox_failures (
  number    INTEGER NOT NULL,
  attempt   INTEGER NOT NULL,
  failed_at INTEGER NOT NULL,
  status    INTEGER,
  error     TEXT NOT NULL,
  PRIMARY KEY (number, attempt)
) WITHOUT ROWID;

CREATE TRIGGER semel_outbox_forget AFTER DELETE ON semel_outbox_ends BEGIN
  DELETE FROM semel_outbox WHERE number = old.number;
  DELETE FROM semel_outbox_failures WHERE number = old.number;
END;

CREATE TABLE semel_webhook_ids (
  digest     BLOB NOT NULL UNIQUE,
  expires_at INTEGER NOT NULL
);
CREATE INDEX semel_webhook_ids_by_expiry ON semel_webhook_ids (expires_at);
)sql",
                                R"sql(
CREATE INDEX semel_holds_counted_by_expiry ON semel_holds (expires_at) WHERE counted;
)sql",
                                R"sql(
-- From here on, version is the lowest that may use the ledger.
ALTER TABLE semel_version ADD COLUMN schema_version INTEGER;
ALTER TABLE semel_version ADD COLUMN probes INTEGER NOT NULL DEFAULT 0;

-- Not a column of semel_webhook_ids, since 0.1.1 could then not insert there. Its key keeps it growing at its end.
CREATE TABLE semel_webhook_variants (
  expires_at INTEGER NOT NULL,
  digest     BLOB NOT NULL,
  variant    BLOB NOT NULL,
  PRIMARY KEY (expires_at, digest)
) WITHOUT ROWID;
)sql"};
static_assert(std::ssize(migrations) == ledger_version);

StoredVersion stored_version(sqlite3* connection) {
  const auto columns = Statement(connection, "SELECT count(*) FROM pragma_table_info('semel_version')").integer();
  if (columns == 0) return {};
  Statement read(connection, columns == 1 ? "SELECT version, version FROM semel_version"
                                          : "SELECT schema_version, version FROM semel_version");
  auto rows = read.query();
  if (!rows.next() || rows.integer(0) < 1) throw Failure("its table semel_version is damaged");
  return {rows.integer(0), rows.integer(1)};
}

}  // namespace

bool check_schema(const Database& database, bool migrate) {
  return !needs_migration(stored_version(database.connection()), migrate);
}

void prepare_schema(Database& database, bool migrate) {
  const bool current = check_schema(database, migrate);
  database.use_write_ahead_log();
  if (current) return;
  auto* connection = database.connection();
  database.transact([&] {
    // Read again under the lock: another instance may have been first.
    if (check_schema(database, true)) return;
    for (const char* step : std::span(migrations).subspan(stored_version(connection).schema)) execute(connection, step);
    Statement(connection, "UPDATE semel_version SET schema_version = ?1, version = ?2")
        .execute(ledger_version, lowest_user_version);
  });
}

}  // namespace semel::ledger::sqlite
