#include "ledger/sqlite/database.hpp"

#include <fcntl.h>
#include <sqlite3.h>
#include <unistd.h>

#include <cerrno>
#include <thread>

#include "base/file.hpp"
#include "base/text.hpp"

namespace semel::ledger::sqlite {
namespace {

constexpr int busy_timeout_ms = 2'000;

[[noreturn]] void fail(sqlite3* connection) {
  const int code = sqlite3_errcode(connection) & 0xff;
  std::string message = sqlite3_errmsg(connection);
  if (code == SQLITE_IOERR) message += " (is the disk full?)";
  throw Failure(message, code == SQLITE_BUSY ? Error::Kind::conflict : Error::Kind::failed);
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

bool Rows::is_null(int column) const { return sqlite3_column_type(statement_, column) == SQLITE_NULL; }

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

Database::Database(const std::string& path, Missing missing, const Clocks& clocks)
    : connection_(connect(existing(path, missing))), write_blocker_(nullptr, sqlite3_close), clocks_(clocks) {
  execute(connection(), "PRAGMA journal_size_limit = 67108864; PRAGMA cache_size = -4096");
}

Database::Database(sqlite3* connection, const Clocks& clocks)
    : connection_(connection, [](sqlite3* /*not_ours*/) { return SQLITE_OK; }),
      write_blocker_(nullptr, sqlite3_close),
      clocks_(clocks) {}

Database::~Database() {
  if (write_blocker_) sqlite3_wal_autocheckpoint(connection(), usual_checkpoint_pages_);
}

Statement& Database::operator[](const char* sql) {
  return statements_.try_emplace(sql, connection(), sql).first->second;
}

Database::Times Database::times() {
  const Time asked_at = clocks_.steady.now();
  const Time now = clocks_.wall.now();
  const Time steady = clocks_.steady.now();
  clock_watch_.observe(now, steady, steady - asked_at);
  return {now, std::min(now, clock_watch_.latest(steady)), std::max(now, clock_watch_.earliest(steady))};
}

void Database::limit_log(std::int64_t bytes) {
  constexpr std::int64_t page_bytes = 4'096;
  checkpoint_pages_ = static_cast<int>(std::clamp<std::int64_t>(bytes / page_bytes, 64, max_checkpoint_pages));
}

void Database::use_write_ahead_log() {
  const char* path = sqlite3_db_filename(connection(), "main");
  if (path == nullptr || *path == 0) return;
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
  usual_checkpoint_pages_ =
      static_cast<int>(Statement(connection(), "PRAGMA wal_autocheckpoint").integer().value_or(0));
  write_blocker_ = connect(path);
  const auto after_commit = [](void* self, sqlite3* /*connection*/, const char* /*name*/, int pages) {
    auto& database = *static_cast<Database*>(self);
    // While a reader keeps the log from starting over, it is tried again only when it has grown some more.
    if (pages < database.log_pages_tried_) database.log_pages_tried_ = 0;
    if (pages >= std::max(database.checkpoint_pages_, database.log_pages_tried_ + (database.checkpoint_pages_ / 8))) {
      database.log_pages_tried_ = pages;
      database.checkpoint();
    }
    return SQLITE_OK;
  };
  sqlite3_wal_hook(connection(), after_commit, this);
}

bool Database::in_transaction() const { return sqlite3_get_autocommit(connection()) == 0; }

// SQLite's own waiting sleeps for up to 100 ms at a time, and so loses every race with a busy writer.
bool Database::try_begin(Duration timeout) {
  const auto usual_timeout = static_cast<int>(Statement(connection(), "PRAGMA busy_timeout").integer().value_or(0));
  if (usual_timeout != 0) sqlite3_busy_timeout(connection(), 0);
  const Time deadline = steady_clock().now() + timeout;
  const auto attempt = [&] { return guarded([&] { (*this)["BEGIN IMMEDIATE"].execute(); }); };
  auto begun = attempt();
  for (; !begun && begun.error().kind == Error::Kind::conflict && steady_clock().now() < deadline; begun = attempt()) {
    std::this_thread::sleep_for(std::chrono::microseconds{500});
  }
  if (usual_timeout != 0) sqlite3_busy_timeout(connection(), usual_timeout);
  if (!begun && begun.error().kind != Error::Kind::conflict) throw Failure(begun.error().message);
  return static_cast<bool>(begun);
}

void Database::begin() {
  if (!try_begin(lock_timeout_)) throw Failure("database is locked", Error::Kind::conflict);
}

void Database::rollback() const noexcept {
  if (in_transaction()) sqlite3_exec(connection(), "ROLLBACK", nullptr, nullptr, nullptr);
}

void Database::transact(const std::function<void()>& work) {
  const bool nested = in_transaction();
  try {
    if (nested) {
      (*this)["SAVEPOINT semel"].execute();
    } else {
      begin();
    }
    work();
    (*this)[nested ? "RELEASE semel" : "COMMIT"].execute();
  } catch (const Failure& failure) {
    if (nested) {
      sqlite3_exec(connection(), "ROLLBACK TO semel; RELEASE semel", nullptr, nullptr, nullptr);
      throw;
    }
    rollback();
    // On a full disk, this lets the log's space be used again.
    if (failure.kind() == Error::Kind::failed) checkpoint();
    throw;
  }
}

// Up to SQLite 3.51.2, a checkpoint that races another connection's write can corrupt the file, so a second connection
// holds the write lock meanwhile. A FULL checkpoint would not do: when it cannot get that lock, it goes on without.
void Database::checkpoint() {
  if (!write_blocker_) return;
  if (sqlite3_exec(write_blocker_.get(), "BEGIN IMMEDIATE", nullptr, nullptr, nullptr) != SQLITE_OK) return;
  // What is not copied now stays in the log for the next time.
  sqlite3_wal_checkpoint_v2(connection(), "main", SQLITE_CHECKPOINT_PASSIVE, nullptr, nullptr);
  sqlite3_exec(write_blocker_.get(), "ROLLBACK", nullptr, nullptr, nullptr);
}

}  // namespace semel::ledger::sqlite
