#pragma once

#include "ledger/sqlite/database.hpp"

namespace semel::ledger::sqlite {

/// Fails on a ledger that needs a newer program, and on an older one unless `migrate`. Returns whether it is current.
bool check_schema(const Database& database, bool migrate);

/// The same check, and then the migrations.
void prepare_schema(Database& database, bool migrate);

}  // namespace semel::ledger::sqlite
