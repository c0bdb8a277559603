#pragma once

// Each feature on SQLite. The database has to outlive what is made on it.

#include "ledger/key_store.hpp"
#include "ledger/session.hpp"
#include "ledger/sqlite/database.hpp"

namespace semel::ledger::sqlite {

std::unique_ptr<KeyStore> make_key_store(std::unique_ptr<Database> database);
std::unique_ptr<OnceRecords> make_once_records(Database& database);
std::unique_ptr<OutboxRecords> make_outbox_records(Database& database);
std::unique_ptr<StockRecords> make_stock_records(Database& database);
std::unique_ptr<RevisionRecords> make_revision_records(Database& database);

/// Inside a transaction. `head` is a webhook's.
void add_message(Database& database, const Message& message, const std::string& id, std::string_view head);

/// Deletes up to `most` rows for which `condition` holds. In it, ?1 is the time.
std::int64_t reap_where(Database& database, std::string_view table, std::string_view condition, std::int64_t most);
/// Stops counting up to `most` lines of expired holds.
std::int64_t reclaim_holds(Database& database, std::int64_t most);
std::int64_t reap_holds(Database& database, std::int64_t most);
/// Every kind but the gateway's keys.
std::int64_t reap_records(Database& database, std::int64_t most);

/// Makes the connection's commits fail while a claim is unfinished, in each transaction that has called `guard_commit`.
void install_commit_guard(Database& database);
void guard_commit(Database& database);

}  // namespace semel::ledger::sqlite
