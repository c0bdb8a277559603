#pragma once

// Each feature on PostgreSQL: calls to the functions in sql/. The connection has to outlive what is made on it.

#include "ledger/key_store.hpp"
#include "ledger/postgres/connection.hpp"
#include "ledger/postgres/reaper.hpp"
#include "ledger/session.hpp"

namespace semel::ledger::postgres {

/// `connect_again` is for a gateway's store. Without it, all reaping is done at once, and the server's clock is
/// believed.
std::unique_ptr<KeyStore> make_key_store(std::unique_ptr<Connection> connection, BacklogReaper::Connect connect_again);
std::unique_ptr<OnceRecords> make_once_records(Connection& connection);
std::unique_ptr<OutboxRecords> make_outbox_records(Connection& connection);
std::unique_ptr<StockRecords> make_stock_records(Connection& connection);
std::unique_ptr<RevisionRecords> make_revision_records(Connection& connection);

/// Fails on a schema that needs a newer program, and on an older one unless `migrate`. Returns whether it is current.
bool check_schema(Connection& connection, bool migrate);
/// The same check, and then the migrations.
void prepare_schema(Connection& connection, bool migrate);

/// The functions through which the SQL uses rules/key_record.hpp and rules/retention.hpp.
std::string generated_sql();

}  // namespace semel::ledger::postgres
