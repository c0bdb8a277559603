// A virtual table that has been written to is asked before each commit. Unlike a commit hook it may run a query then,
// and it takes no hook away from the caller.

#include <sqlite3.h>

#include "ledger/sqlite/records.hpp"

namespace semel::ledger::sqlite {
namespace {

struct Guard : sqlite3_vtab {
  sqlite3* connection = nullptr;
  std::optional<Statement> unfinished;
};

int connect_guard(sqlite3* connection, void* /*data*/, int /*count*/, const char* const* /*arguments*/,
                  sqlite3_vtab** table, char** /*error*/) {
  const int code = sqlite3_declare_vtab(connection, "CREATE TABLE guard (unused)");
  if (code == SQLITE_OK) *table = new Guard{{}, connection};
  return code;
}

int check_claims(sqlite3_vtab* table) {
  auto& guard = *static_cast<Guard*>(table);
  const auto found = guarded([&] {
    if (!guard.unfinished) guard.unfinished.emplace(guard.connection, "SELECT 1 FROM semel_once WHERE is_json IS NULL");
    return guard.unfinished->query().next();
  });
  if (found && !*found) return SQLITE_OK;
  sqlite3_free(guard.zErrMsg);
  guard.zErrMsg = sqlite3_mprintf(
      "%s", found ? "semel: call once_finish or once_abandon before the commit" : found.error().message.c_str());
  return SQLITE_CONSTRAINT;
}

constexpr sqlite3_module guard_module{
    .iVersion = 1,
    .xConnect = connect_guard,
    .xBestIndex = [](sqlite3_vtab*, sqlite3_index_info*) { return SQLITE_ERROR; },
    .xDisconnect =
        [](sqlite3_vtab* table) {
          delete static_cast<Guard*>(table);
          return SQLITE_OK;
        },
    .xUpdate =
        [](sqlite3_vtab*, int, sqlite3_value**, sqlite3_int64* row) {
          *row = 0;
          return SQLITE_OK;
        },
    .xBegin = [](sqlite3_vtab*) { return SQLITE_OK; },
    .xSync = check_claims,
};

}  // namespace

void install_commit_guard(Database& database) {
  if (sqlite3_create_module(database.connection(), "semel_commit_guard", &guard_module, nullptr) != SQLITE_OK) {
    throw Failure(sqlite3_errmsg(database.connection()));
  }
}

void guard_commit(Database& database) { database["INSERT INTO semel_commit_guard VALUES (1)"].execute(); }

}  // namespace semel::ledger::sqlite
