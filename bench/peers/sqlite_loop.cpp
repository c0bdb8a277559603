// bench_sqlite_loop FILE SECONDS
// What a team writes by hand, with no HTTP at all: one durable commit claims a key and another stores its reply.
// Prints keys a second.

#include <sqlite3.h>

#include <chrono>
#include <iostream>
#include <random>
#include <string>
#include <vector>

int main(int count, char** values) {
  const std::vector<std::string> arguments(values, values + count);
  sqlite3* db = nullptr;
  if (count != 3 || sqlite3_open_v2(values[1], &db, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX,
                                    nullptr) != SQLITE_OK) {
    return 2;
  }
  sqlite3_exec(
      db,
      "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
      "CREATE TABLE keys (tenant TEXT, principal TEXT, key TEXT, use_case TEXT, fingerprint BLOB, state INTEGER,"
      "  reply BLOB, expires_at INTEGER, PRIMARY KEY (tenant, principal, key, use_case));"
      "CREATE INDEX keys_by_expiry ON keys (expires_at)",
      nullptr, nullptr, nullptr);
  sqlite3_stmt* claim = nullptr;
  sqlite3_stmt* record = nullptr;
  sqlite3_prepare_v2(db,
                     "INSERT INTO keys VALUES ('', 'p1', ?1, 'orders', zeroblob(32), 0, NULL, unixepoch() + 86400) "
                     "ON CONFLICT DO NOTHING",
                     -1, &claim, nullptr);
  sqlite3_prepare_v2(db,
                     "UPDATE keys SET state = 1, reply = zeroblob(200) "
                     "WHERE tenant = '' AND principal = 'p1' AND key = ?1 AND use_case = 'orders'",
                     -1, &record, nullptr);

  using Clock = std::chrono::steady_clock;
  const std::chrono::duration<double> length(std::stod(arguments[2]));
  std::mt19937_64 random(std::random_device{}());
  int keys = 0;
  for (const auto start = Clock::now(); Clock::now() - start < length; ++keys) {
    const auto key = std::to_string(random());
    for (auto* statement : {claim, record}) {
      sqlite3_bind_text(statement, 1, key.c_str(), -1, SQLITE_STATIC);
      if (sqlite3_step(statement) != SQLITE_DONE || sqlite3_changes(db) != 1) return 1;
      sqlite3_reset(statement);
    }
  }
  std::cout << keys / length.count() << '\n';
}
