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

void back_up(const std::string& path, const std::string& target);

/// Inside a transaction. `head` is a webhook's. False if the destination already has a message with this id.
bool add_message(Database& database, const Message& message, const std::string& id, std::string_view head);
/// Inside a transaction.
void accept_event(Database& database, Event& event);

/// How much to delete of each kind of record.
struct ReapLimit {
  std::int64_t records = 0;
  std::int64_t bytes = 0;
};
/// Stops counting up to `most` lines of expired holds.
std::int64_t reclaim_holds(Database& database, std::int64_t most);
std::int64_t reap_holds(Database& database, std::int64_t most);
/// Every kind but the gateway's.
Reaped reap_records(Database& database, ReapLimit limit);
/// Every kind; see KeyStore::reap.
Reaped reap_for_gateway(Database& database, ReapLimit limit, bool short_of_space);

/// Makes the connection's commits fail while a claim is unfinished, in each transaction that has called `guard_commit`.
void install_commit_guard(Database& database);
void guard_commit(Database& database);

}  // namespace semel::ledger::sqlite
