// lesson_plans LEDGER: saves a lesson plan exactly once, against the catalogue revision that its author saw.
// LEDGER is a postgres:// URL or the path of a SQLite file.

#include <libpq-fe.h>
#include <sqlite3.h>

#include <array>
#include <iostream>
#include <semel/postgres.hpp>
#include <semel/sqlite.hpp>

namespace {

/// The service's own SQL, on the connection that the ledger uses. $1 and $2 are the two values.
using Execute = std::function<bool(const char* sql, const std::array<const char*, 2>& values)>;

Execute on_postgres(PGconn* connection) {
  return [connection](const char* sql, const std::array<const char*, 2>& values) {
    PGresult* result =
        PQexecParams(connection, sql, values[0] != nullptr ? 2 : 0, nullptr, values.data(), nullptr, nullptr, 0);
    const bool done = PQresultStatus(result) == PGRES_COMMAND_OK;
    PQclear(result);
    return done;
  };
}

Execute on_sqlite(sqlite3* connection) {
  return [connection](const char* sql, const std::array<const char*, 2>& values) {
    sqlite3_stmt* statement = nullptr;
    sqlite3_prepare_v2(connection, sql, -1, &statement, nullptr);
    for (int i = 0; i < sqlite3_bind_parameter_count(statement); ++i) {
      sqlite3_bind_text(statement, i + 1, values.at(i), -1, nullptr);
    }
    const bool done = sqlite3_step(statement) == SQLITE_DONE;
    sqlite3_finalize(statement);
    return done;
  };
}

std::string save_plan(semel::Ledger& ledger, const Execute& execute, const std::string& key, const std::string& plan,
                      std::int64_t revision) {
  const auto number = std::to_string(revision);
  const auto save = [&]() -> semel::Result<std::optional<semel::Content>> {
    const auto catalogue = ledger.revision_require("catalogue", revision);
    if (!catalogue) return catalogue.error();
    if (*catalogue == semel::Revision::stale) return std::optional<semel::Content>();
    if (!execute("INSERT INTO lesson_plans VALUES ($1, $2)", {plan.c_str(), number.c_str()})) {
      return semel::Error{"the plan could not be stored"};
    }
    return std::optional(semel::Content::json(R"({"revision":)" + number + "}"));
  };

  const auto result = ledger.once({.principal = "teacher-1", .key = key}, semel::Content::json(plan), save);
  if (!result) return "503 " + result.error().message;
  switch (result->outcome) {
    case semel::Once::Outcome::fresh: return "201 " + result->receipt.data;
    case semel::Once::Outcome::replay: return "201 " + result->receipt.data + " replayed";
    case semel::Once::Outcome::mismatch: return "422 this key was used for another plan";
    case semel::Once::Outcome::abandoned: return "409 the catalogue has changed";
    default: return "409 try again";
  }
}

}  // namespace

int main(int count, char** arguments) try {
  const std::string place = count == 2 ? arguments[1] : "lessons.db";
  const bool remote = place.starts_with("postgres");
  auto ledger = remote ? semel::postgres::open(place) : semel::sqlite::open(place);
  if (!ledger) throw std::runtime_error(ledger.error().message);
  const auto execute =
      remote ? on_postgres(semel::postgres::connection_of(*ledger)) : on_sqlite(semel::sqlite::connection_of(*ledger));
  execute("CREATE TABLE IF NOT EXISTS lesson_plans (plan text, revision bigint)", {});

  const auto seen = **ledger->revision_publish("catalogue", R"(["fractions"])");
  const auto current = **ledger->revision_publish("catalogue", R"(["fractions", "decimals"])");
  const auto key = "plan-" + std::to_string(current);
  std::cout << save_plan(*ledger, execute, key, R"({"topic": "fractions"})", seen) << '\n'
            << save_plan(*ledger, execute, key, R"({"topic": "fractions"})", current) << '\n'
            << save_plan(*ledger, execute, key, R"({"topic":"fractions"})", current) << '\n'
            << save_plan(*ledger, execute, key, R"({"topic": "decimals"})", current) << '\n';
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
