#include "ledger/store.hpp"

#include "base/log.hpp"
#include "ledger/checks.hpp"
#include "ledger/postgres/records.hpp"
#include "semel/postgres.hpp"

namespace semel::ledger::postgres {
namespace {

constexpr Duration service_timeout = std::chrono::seconds{5};
constexpr Duration person_timeout = std::chrono::seconds{30};

class PostgresSession final : public Session {
 public:
  explicit PostgresSession(std::unique_ptr<Connection> opened) : connection(std::move(opened)) {
    once = make_once_records(*connection);
    outbox = make_outbox_records(*connection);
    stock = make_stock_records(*connection);
    revisions = make_revision_records(*connection);
  }

  bool in_transaction() const override { return connection->in_transaction(); }
  void begin() override { connection->begin(); }
  void commit() override { connection->commit(); }
  void rollback() noexcept override { connection->rollback(); }
  std::int64_t reap(std::int64_t most) override {
    return connection->query("SELECT semel.reap($1)", most).only().integer(0);
  }

  std::unique_ptr<Connection> connection;
};

class PostgresStore final : public Store {
 public:
  PostgresStore(std::string url, bool migrate) : url_(std::move(url)), migrate_(migrate) {}

  std::string name() const override { return describe(url_).empty() ? "on PostgreSQL" : describe(url_); }

  Result<> check() const override {
    Connection connection(url_, person_timeout, [&](Connection& made) { check_schema(made, migrate_); });
    return named(guarded([&] { connection.connect(); }));
  }

  Result<> back_up(const std::string& /*file*/) const override {
    return Error{
        "a PostgreSQL ledger commits together with your application's rows, so back up the whole database with "
        "pg_dump or pg_basebackup; this command copies a SQLite ledger"};
  }

  Result<std::unique_ptr<KeyStore>> open_keys(User user) const override {
    const auto connect_again = [url = url_] {
      return std::make_unique<Connection>(url, service_timeout, [](Connection& made) { check_schema(made, false); });
    };
    const auto for_service = user == User::service ? BacklogReaper::Connect(connect_again) : nullptr;
    return named(guarded([&] { return make_key_store(open(user), for_service); }));
  }

  Result<Ledger> open_ledger(User user) const override {
    return named(guarded([&] { return Ledger(std::make_unique<PostgresSession>(open(user))); }));
  }

 private:
  std::unique_ptr<Connection> open(User user) const {
    auto connection =
        std::make_unique<Connection>(url_, user == User::service ? service_timeout : person_timeout,
                                     [migrate = migrate_](Connection& made) { prepare_schema(made, migrate); });
    if (user == User::interactive) {
      connection->connect();
    } else if (const auto connected = connection->connect_unless_down(); !connected) {
      log::warn("the ledger " + name() + " is down, and will be used when it is back: " + connected.error().message);
    }
    return connection;
  }

  std::string url_;
  bool migrate_;
};

}  // namespace
}  // namespace semel::ledger::postgres

namespace semel {

std::unique_ptr<ledger::Store> ledger::postgres_store(const std::string& url, const LedgerOptions& options) {
  return std::make_unique<postgres::PostgresStore>(url, options.migrate);
}

Result<Ledger> postgres::attach(pg_conn* connection, const LedgerOptions& options) {
  return guarded([&] {
    auto borrowed = std::make_unique<ledger::postgres::Connection>(connection);
    if (borrowed->in_transaction()) refuse("attach the ledger before a transaction begins");
    prepare_schema(*borrowed, options.migrate);
    return Ledger(std::make_unique<ledger::postgres::PostgresSession>(std::move(borrowed)));
  });
}

Result<Ledger> postgres::open(const std::string& url, const LedgerOptions& options) {
  return ledger::postgres_store(url, options)->open_ledger(ledger::Store::User::interactive);
}

pg_conn* postgres::connection_of(Ledger& ledger) {
  return dynamic_cast<ledger::postgres::PostgresSession&>(ledger.session()).connection->get();
}

}  // namespace semel
