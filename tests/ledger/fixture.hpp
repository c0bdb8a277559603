#pragma once

// Each test of a Conformance suite runs on SQLite, on PostgreSQL and through PgBouncer.

#include <libpq-fe.h>
#include <sqlite3.h>

#include <list>
#include <mutex>
#include <stdexcept>

#include "base/text.hpp"
#include "base/units.hpp"
#include "ledger/store.hpp"
#include "semel/postgres.hpp"
#include "semel/sqlite.hpp"
#include "unit/support.hpp"

namespace semel {

/// The value, or an exception with the error's words.
template <class T>
T must(Result<T> result) {
  if (!result) throw std::runtime_error(result.error().message);
  return std::move(*result);
}

template <class T>
testing::AssertionResult is_invalid(const Result<T>& result, std::string_view cause) {
  if (result) return testing::AssertionFailure() << "it succeeded";
  const auto& [message, kind] = result.error();
  return testing::AssertionResult(kind == Error::Kind::invalid && icontains(message, cause)) << message;
}

/// An application's own connection, with a ledger attached.
class Application {
 public:
  Application(const std::string& path, const Clock& clock) {
    sqlite3_open(path.c_str(), &sqlite_);
    sqlite3_busy_timeout(sqlite_, 30'000);
    ledger_.emplace(must(sqlite::attach(sqlite_, {.clock = &clock})));
  }
  explicit Application(const std::string& url) : postgres_(PQconnectdb(url.c_str())) {
    PQsetNoticeProcessor(postgres_, [](void* /*data*/, const char* /*notice*/) {}, nullptr);
    ledger_.emplace(must(postgres::attach(postgres_)));
  }
  ~Application() {
    ledger_.reset();
    EXPECT_EQ(sqlite3_close(sqlite_), SQLITE_OK);
    PQfinish(postgres_);
  }
  Application(const Application&) = delete;
  Application& operator=(const Application&) = delete;

  Ledger* operator->() { return &*ledger_; }

  /// The first value of the last row.
  Result<std::string> sql(const std::string& text) {
    std::string value;
    if (sqlite_ != nullptr) {
      const auto keep = [](void* out, int /*count*/, char** values, char** /*names*/) {
        *static_cast<std::string*>(out) = *values != nullptr ? *values : "";
        return 0;
      };
      if (sqlite3_exec(sqlite_, text.c_str(), keep, &value, nullptr) != SQLITE_OK) {
        return Error{sqlite3_errmsg(sqlite_)};
      }
      return value;
    }
    const std::unique_ptr<PGresult, decltype(&PQclear)> result(PQexec(postgres_, text.c_str()), PQclear);
    if (PQresultStatus(result.get()) == PGRES_FATAL_ERROR) return Error{PQerrorMessage(postgres_)};
    if (PQntuples(result.get()) > 0) value = PQgetvalue(result.get(), PQntuples(result.get()) - 1, 0);
    return value;
  }

  void begin() { must(sql(sqlite_ != nullptr ? "BEGIN IMMEDIATE" : "BEGIN")); }

 private:
  sqlite3* sqlite_ = nullptr;
  PGconn* postgres_ = nullptr;
  std::optional<Ledger> ledger_;
};

/// The parameter is "sqlite", or the variable that holds a database's URL.
class Conformance : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (!on_sqlite()) {
      const char* given = std::getenv(GetParam().c_str());
      ASSERT_NE(given, nullptr) << GetParam() << " has to name a database; ./dev test starts one";
      place = given;
      must(connect()->sql("DROP SCHEMA semel, public CASCADE; CREATE SCHEMA public"));
    }
    advance({});
  }

  static bool on_sqlite() { return GetParam() == "sqlite"; }

  std::unique_ptr<Application> connect() const {
    return on_sqlite() ? std::make_unique<Application>(place, clock) : std::make_unique<Application>(place);
  }

  std::unique_ptr<ledger::Store> store() const {
    return on_sqlite() ? ledger::sqlite_store(place, {.clock = &clock}) : ledger::postgres_store(place, {});
  }

  Ledger open() const { return must(store()->open_ledger(ledger::Store::User::interactive)); }

  /// The store's clock stands still in between.
  void advance(Duration by) {
    clock.advance(by);
    if (on_sqlite()) return;
    must(
        connect()->sql(concat("CREATE OR REPLACE FUNCTION semel.clock() RETURNS timestamptz LANGUAGE sql AS $$ SELECT ",
                              "timestamptz 'epoch' + interval '", clock.now().time_since_epoch().count(), " us' $$")));
  }

  TemporaryFolder folder;
  std::string place = folder.file("ledger.db");
  ManualClock clock{Time{480'000h}};
};

inline auto every_ledger() { return testing::Values("sqlite", "SEMEL_POSTGRES", "SEMEL_PGBOUNCER"); }

}  // namespace semel
