#pragma once

#include <string>

#include "semel/ledger.hpp"

struct pg_conn;

namespace semel::postgres {

/// A ledger on the caller's PGconn, which must have no open transaction now and must outlive the ledger. It keeps no
/// state in the session, so PgBouncer's transaction mode will do. Blocks.
Result<Ledger> attach(pg_conn* connection, const LedgerOptions& options = {});

/// A ledger with a connection of its own, which it makes again after a failure. Its transactions are READ COMMITTED,
/// and a call fails when the server has been silent for 30 s. Blocks.
Result<Ledger> open(const std::string& url, const LedgerOptions& options = {});

/// The connection of a ledger from one of those two, for the caller's own statements inside `transact` or `once`.
pg_conn* connection_of(Ledger& ledger);

}  // namespace semel::postgres
