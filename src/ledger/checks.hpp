#pragma once

// What the library asks of its arguments. Each check throws a Failure of the kind `invalid`.

#include "ledger/session.hpp"

namespace semel::ledger {

Failure unknown_item(std::string_view sku);

void check_name(std::string_view what, std::string_view name, std::size_t least_bytes = 1);
void check_destination(std::string_view name);
void check_key(const OnceKey& key);
void check_quantity(std::int64_t quantity, std::int64_t least = 1);
void check_duration(std::string_view what, Duration duration);
void check_content(std::string_view what, std::string_view data, bool is_json);

/// Also sorts a hold's lines, and joins those of one item.
void check_order(StockOrder& order);

/// The version that this Semel brings both kinds of ledger to.
inline constexpr std::int64_t ledger_version = 3;
/// The lowest version whose Semel may go on using such a ledger. Raise it only for a change that makes that Semel
/// wrong.
inline constexpr std::int64_t lowest_user_version = 2;

struct StoredVersion {
  /// The last migration step that has run.
  std::int64_t schema = 0;
  /// It is kept where 0.1 looks for a ledger's version, so that 0.1 obeys it too.
  std::int64_t lowest_user = 0;
};

/// Whether the ledger has to be migrated. Fails if this Semel is too old for it, or if it is older and must not be.
bool needs_migration(const StoredVersion& stored, bool migrate);

}  // namespace semel::ledger
