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
constexpr std::array steps{embedded::version_1_sql, embedded::version_2_sql, embedded::version_3_sql};
static_assert(std::ssize(steps) == ledger_version);

constexpr std::array functions{embedded::basics_sql, embedded::keys_sql,     embedded::attempts_sql,
                               embedded::once_sql,   embedded::stock_sql,    embedded::revisions_sql,
                               embedded::outbox_sql, embedded::webhooks_sql, embedded::relay_sql,
                               embedded::reap_sql,   embedded::upkeep_sql,   embedded::for_version_2_sql};

StoredVersion read_version(postgres::Connection& connection) {
  auto server = connection.query(R"sql(
    SELECT current_setting('server_version_num')::integer, to_regprocedure('semel.version()') IS NOT NULL,
           to_regprocedure('semel.schema_version()') IS NOT NULL)sql");
  if (server.only().integer(0) < 150'000) refuse("Semel needs PostgreSQL 15 or later");
  if (server.integer(1) == 0) return {};
  auto versions = connection.query(server.integer(2) == 1 ? "SELECT semel.schema_version(), semel.version()"
                                                          : "SELECT semel.version(), semel.version()");
  return {versions.only().integer(0), versions.integer(1)};
}

}  // namespace

std::string postgres_migration() {
  auto sql =
      concat(embedded::prelude_sql, "\nDO $steps$\nBEGIN\nIF greatest(semel.schema_version(), semel.version()) > ",
             ledger_version, " THEN\n  RAISE 'semel: the schema was written by a newer Semel';\nEND IF;\n");
  for (int version = 0; const auto step : steps) {
    append(sql, "IF semel.schema_version() < ", ++version, " THEN\n\n", step, "\nEND IF;\n");
  }
  sql += "END\n$steps$;\n";
  append(sql, "\n", postgres::generated_sql());
  for (const auto file : functions) append(sql, "\n", file);
  const auto define = [&](std::string_view name, std::int64_t version) {
    append(sql, "\nCREATE OR REPLACE FUNCTION semel.", name, "() RETURNS integer LANGUAGE sql AS 'SELECT ", version,
           "';");
  };
  define("schema_version", ledger_version);
  define("version", lowest_user_version);
  return sql + "\n\nGRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA semel TO PUBLIC;\n";
}

bool postgres::check_schema(Connection& connection, bool migrate) {
  return !needs_migration(read_version(connection), migrate);
}

void postgres::prepare_schema(Connection& connection, bool migrate) {
  if (!check_schema(connection, migrate)) connection.run_script(postgres_migration());
}

}  // namespace semel::ledger
