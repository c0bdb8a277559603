#include <array>

#include "base/text.hpp"
#include "embedded/postgres_sql.hpp"
#include "ledger/checks.hpp"
#include "ledger/postgres/records.hpp"
#include "ledger/store.hpp"

namespace semel::ledger {
namespace {

// Step N takes the tables from version N - 1 to N. A released step never changes. The functions are replaced at each
// migration, so a change to one needs a new step too, even an empty one.
constexpr std::array steps{embedded::version_1_sql, embedded::version_2_sql};
constexpr std::array functions{embedded::basics_sql, embedded::keys_sql,  embedded::attempts_sql,
                               embedded::once_sql,   embedded::stock_sql, embedded::revisions_sql,
                               embedded::outbox_sql, embedded::relay_sql, embedded::reap_sql};
constexpr auto schema_version = std::ssize(steps);

}  // namespace

std::string postgres_migration() {
  auto sql = concat(embedded::prelude_sql, "\nDO $steps$\nBEGIN\nIF semel.version() > ", schema_version,
                    " THEN\n  RAISE 'semel: the schema was written by a newer Semel';\nEND IF;\n");
  for (int version = 0; const auto step : steps)
    append(sql, "IF semel.version() < ", ++version, " THEN\n\n", step, "\nEND IF;\n");
  sql += "END\n$steps$;\n";
  for (const auto file : functions) append(sql, "\n", file);
  append(sql, "\nCREATE OR REPLACE FUNCTION semel.version() RETURNS integer LANGUAGE sql AS 'SELECT ", schema_version,
         "';\n", "\nGRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA semel TO PUBLIC;\n");
  return sql;
}

bool postgres::check_schema(Connection& connection, bool migrate) {
  auto server = connection.query(
      "SELECT current_setting('server_version_num')::integer, to_regprocedure('semel.version()') IS NOT NULL");
  if (server.only().integer(0) < 150'000) refuse("Semel needs PostgreSQL 15 or later");
  const auto stored = server.integer(1) == 1 ? connection.query("SELECT semel.version()").only().integer(0) : 0;
  return !needs_migration(stored, schema_version, migrate);
}

void postgres::prepare_schema(Connection& connection, bool migrate) {
  if (!check_schema(connection, migrate)) connection.run_script(postgres_migration());
}

}  // namespace semel::ledger
