#pragma once

#include <string>

#include "semel/ledger.hpp"

struct sqlite3;

namespace semel::sqlite {

/// A ledger on the caller's connection, which must have no open transaction now and must outlive the ledger. Begin
/// transactions with BEGIN IMMEDIATE. It puts the file in WAL mode, and takes over the connection's checkpoints.
/// Blocks.
Result<Ledger> attach(sqlite3* connection, const LedgerOptions& options = {});

/// A ledger with a connection of its own. Blocks.
Result<Ledger> open(const std::string& path, const LedgerOptions& options = {});

/// The connection of a ledger from one of those two, for the caller's own statements.
sqlite3* connection_of(Ledger& ledger);

}  // namespace semel::sqlite
