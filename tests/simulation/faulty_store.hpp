#pragma once

#include "ledger/sqlite/database.hpp"
#include "ledger/store.hpp"
#include "simulation/machine.hpp"
#include "simulation/plants.hpp"

namespace semel::simulation {

/// What goes wrong between one process and the ledger.
struct StoreFaults {
  // Until each of these times, every call meets that trouble.
  Time failing_until;
  Time locked_until;
  /// The work is committed, and the caller is told that it failed.
  Time losing_answers_until;
  Time full_until;
  /// The process dies right after its next commit.
  bool crashes_after_commit = false;
};

/// The real SQLite ledger, behind the faults. All processes share one connection to a database in memory, which is
/// sound because each of their transactions is one event of the simulation.
std::unique_ptr<ledger::Store> make_faulty_store(sqlite3* connection, Machine& machine, StoreFaults& faults,
                                                 Plant plant);

std::unique_ptr<ledger::sqlite::Database> attach_database(sqlite3* connection, const Platform& platform);

}  // namespace semel::simulation
