#include "ledger/sqlite/database.hpp"

#include <fcntl.h>
#include <sqlite3.h>
#include <unistd.h>

#include <cerrno>

#include "base/file.hpp"
#include "base/text.hpp"

namespace semel::ledger::sqlite {
namespace {

constexpr int busy_timeout_ms = 2'000;
constexpr int checkpoint_pages = 4'000;

[[noreturn]] void fail(sqlite3* connection) {
  const int code = sqlite3_errcode(connection) & 0xff;
  std::string message = sqlite3_errmsg(connection);
  if (code == SQLITE_IOERR) message += " (is the disk full?)";
  throw Failure(message, code == SQLITE_BUSY);
}

void check(sqlite3_stmt* statement, int code) {
  if (code != SQLITE_OK) fail(sqlite3_db_handle(statement));
}

std::string existing(const std::string& path, Database::Missing missing) {
  // Stored replies are private, and SQLite would create the file readable by everyone.
  if (missing == Database::Missing::create) {
    const int file = open(path.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0600);
    if (file < 0 && errno != EEXIST) throw Failure("cannot create it: " + system_error_text());
    if (file >= 0) close(file);
  }
  if (access(path.c_str(), R_OK | W_OK) != 0) {
    throw Failure("cannot open it: " + system_error_text() +
                  (errno == ENOENT ? "; check the path, or create it with `semel migrate`" : ""));
  }
  return path;
}

}  // namespace

Rows::~Rows() { sqlite3_reset(statement_); }

bool Rows::next() {
  const int code = sqlite3_step(statement_);
  if (code != SQLITE_ROW && code != SQLITE_DONE) fail(sqlite3_db_handle(statement_));
  return code == SQLITE_ROW;
}

std::int64_t Rows::integer(int column) const { return sqlite3_column_int64(statement_, column); }

std::string_view Rows::bytes(int column) const {
  const auto* data = static_cast<const char*>(sqlite3_column_blob(statement_, column));
  return {data, static_cast<std::size_t>(sqlite3_column_bytes(statement_, column))};
}

Statement::Statement(sqlite3* connection, std::string_view sql) : statement_(nullptr, sqlite3_finalize) {
  sqlite3_stmt* prepared = nullptr;
  if (sqlite3_prepare_v3(connection, sql.data(), static_cast<int>(sql.size()), SQLITE_PREPARE_PERSISTENT, &prepared,
                         nullptr) != SQLITE_OK) {
    fail(connection);
  }
  statement_.reset(prepared);
}

void Statement::bind(int index, std::int64_t value) {
  check(statement_.get(), sqlite3_bind_int64(statement_.get(), index, value));
}

// SQLite takes a null pointer for NULL, and an empty view may hold one.
void Statement::bind(int index, std::string_view text) {
  check(statement_.get(), sqlite3_bind_text64(statement_.get(), index, text.empty() ? "" : text.data(), text.size(),
                                              SQLITE_STATIC, SQLITE_UTF8));
}

void Statement::bind(int index, Blob blob) {
  const auto bytes = blob.bytes;
  check(statement_.get(),
        sqlite3_bind_blob64(statement_.get(), index, bytes.empty() ? "" : bytes.data(), bytes.size(), SQLITE_STATIC));
}

void Statement::bind_null(int index) { check(statement_.get(), sqlite3_bind_null(statement_.get(), index)); }

std::int64_t Statement::changes() const { return sqlite3_changes(sqlite3_db_handle(statement_.get())); }

void execute(sqlite3* connection, const char* sql) {
  if (sqlite3_exec(connection, sql, nullptr, nullptr, nullptr) != SQLITE_OK) fail(connection);
}

Database::Connection Database::connect(const std::string& path) {
  sqlite3* opened = nullptr;
  // The prefix keeps a name such as ":memory:" or "file:x" an ordinary file.
  const auto name = concat(path.starts_with('/') ? "" : "./", path);
  const int code = sqlite3_open_v2(name.c_str(), &opened, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, nullptr);
  Connection connection(opened, sqlite3_close);
  if (code != SQLITE_OK) fail(opened);
  sqlite3_busy_timeout(opened, busy_timeout_ms);
  execute(opened, "PRAGMA synchronous = FULL; PRAGMA secure_delete = FAST; PRAGMA wal_autocheckpoint = 0");
  return connection;
}

Database::Database(const std::string& path, Missing missing)
    : connection_(connect(existing(path, missing))),
      write_blocker_(nullptr, sqlite3_close),
      begin_(connection(), "BEGIN IMMEDIATE"),
      commit_(connection(), "COMMIT") {
  const auto note_size = [](void* pages, sqlite3* /*connection*/, const char* /*name*/, int count) {
    *static_cast<int*>(pages) = count;
    return SQLITE_OK;
  };
  sqlite3_wal_hook(connection(), note_size, &log_pages_);
}

void Database::use_write_ahead_log() {
  // This change does not wait for the lock by itself, and instances that start together all try it.
  for (int waited_ms = 0;; waited_ms += sqlite3_sleep(10)) {
    try {
      Statement set_mode(connection(), "PRAGMA journal_mode = WAL");
      auto mode = set_mode.query();
      if (!mode.next() || mode.bytes(0) != "wal") throw Failure("its file system cannot hold a write-ahead log");
      break;
    } catch (const Failure& failure) {
      if (!failure.busy() || waited_ms > busy_timeout_ms) throw;
    }
  }
  execute(connection(), "PRAGMA journal_size_limit = 67108864; PRAGMA cache_size = -4096");
  write_blocker_ = connect(sqlite3_db_filename(connection(), "main"));
}

void Database::transact(const std::function<void()>& work) {
  if (log_pages_ >= checkpoint_pages) checkpoint();
  try {
    begin_.execute();
    work();
    commit_.execute();
  } catch (const Failure& failure) {
    if (sqlite3_get_autocommit(connection()) == 0) sqlite3_exec(connection(), "ROLLBACK", nullptr, nullptr, nullptr);
    // On a full disk, this lets the log's space be used again.
    if (!failure.busy()) checkpoint();
    throw;
  }
}

// Up to SQLite 3.51.2, a checkpoint that races another connection's write can corrupt the file, so a second connection
// holds the write lock meanwhile. A FULL checkpoint would not do: when it cannot get that lock, it goes on without.
void Database::checkpoint() {
  if (!write_blocker_) return;
  log_pages_ = 0;
  if (sqlite3_exec(write_blocker_.get(), "BEGIN IMMEDIATE", nullptr, nullptr, nullptr) != SQLITE_OK) return;
  // What is not copied now stays in the log for the next time.
  sqlite3_wal_checkpoint_v2(connection(), "main", SQLITE_CHECKPOINT_PASSIVE, nullptr, nullptr);
  sqlite3_exec(write_blocker_.get(), "ROLLBACK", nullptr, nullptr, nullptr);
}

}  // namespace semel::ledger::sqlite
