#include "ledger/store.hpp"

#include <unistd.h>

#include "base/file.hpp"
#include "ledger/checks.hpp"
#include "ledger/sqlite/records.hpp"
#include "ledger/sqlite/schema.hpp"
#include "ledger/sqlite/volume.hpp"
#include "semel/sqlite.hpp"

namespace semel::ledger::sqlite {
namespace {

/// A clock that is given stands for both, so that its jumps count as time that has passed.
Database::Clocks clocks_of(const LedgerOptions& options) {
  return options.clock != nullptr ? Database::Clocks{*options.clock, *options.clock} : Database::Clocks{};
}

class SqliteSession final : public Session {
 public:
  explicit SqliteSession(std::unique_ptr<Database> opened) : database(std::move(opened)) {
    once = make_once_records(*database);
    outbox = make_outbox_records(*database);
    stock = make_stock_records(*database);
    revisions = make_revision_records(*database);
  }

  bool in_transaction() const override { return database->in_transaction(); }
  void begin() override { database->begin(); }
  void commit() override { (*database)["COMMIT"].execute(); }
  void rollback() noexcept override { database->rollback(); }
  std::int64_t reap(std::int64_t most) override { return reap_records(*database, {most, INT64_MAX}).records; }

  std::unique_ptr<Database> database;
};

class SqliteStore final : public Store {
 public:
  SqliteStore(std::string path, const LedgerOptions& options) : path_(std::move(path)), options_(options) {}

  std::string name() const override { return path_; }

  Result<> check() const override {
    if (options_.migrate && access(path_.c_str(), F_OK) != 0) return named(check_writable(path_));
    return named(guarded([&] { check_schema(Database(path_, Database::Missing::fail, {}), options_.migrate); }));
  }

  Result<> back_up(const std::string& file) const override {
    const auto copied = guarded([&] { sqlite::back_up(path_, file); });
    if (!copied) return Error{"the ledger " + path_ + " was not backed up: " + copied.error().message};
    return {};
  }

  Result<std::unique_ptr<KeyStore>> open_keys(User user) const override {
    // This fails for a ledger that does not exist yet, and for nothing that opening it would not report.
    if (user == User::service) (void)guarded([&] { tend_volume(path_); });
    return named(guarded([&] { return make_key_store(open()); }));
  }

  Result<Ledger> open_ledger(User /*user*/) const override {
    return named(guarded([&] { return Ledger(std::make_unique<SqliteSession>(open())); }));
  }

 private:
  std::unique_ptr<Database> open() const {
    const auto missing = options_.migrate ? Database::Missing::create : Database::Missing::fail;
    auto database = std::make_unique<Database>(path_, missing, clocks_of(options_));
    prepare_schema(*database, options_.migrate);
    return database;
  }

  std::string path_;
  LedgerOptions options_;
};

}  // namespace
}  // namespace semel::ledger::sqlite

namespace semel {

std::unique_ptr<ledger::Store> ledger::sqlite_store(const std::string& path, const LedgerOptions& options) {
  return std::make_unique<sqlite::SqliteStore>(path, options);
}

Result<Ledger> sqlite::attach(sqlite3* connection, const LedgerOptions& options) {
  return guarded([&] {
    if (connection == nullptr) refuse("the connection is null");
    auto database = std::make_unique<ledger::sqlite::Database>(connection, ledger::sqlite::clocks_of(options));
    if (database->in_transaction()) refuse("attach the ledger before a transaction begins");
    prepare_schema(*database, options.migrate);
    return Ledger(std::make_unique<ledger::sqlite::SqliteSession>(std::move(database)));
  });
}

Result<Ledger> sqlite::open(const std::string& path, const LedgerOptions& options) {
  return ledger::sqlite_store(path, options)->open_ledger(ledger::Store::User::interactive);
}

sqlite3* sqlite::connection_of(Ledger& ledger) {
  return dynamic_cast<ledger::sqlite::SqliteSession&>(ledger.session()).database->connection();
}

}  // namespace semel
