#pragma once

// What the library asks of its arguments. Each check throws a Failure of the kind `invalid`.

#include "ledger/session.hpp"

namespace semel::ledger {

[[noreturn]] void refuse(const std::string& message);
Failure unknown_item(std::string_view sku);

void check_name(std::string_view what, std::string_view name, std::size_t least_bytes = 1);
void check_destination(std::string_view name);
void check_key(const OnceKey& key);
void check_quantity(std::int64_t quantity, std::int64_t least = 1);
void check_duration(std::string_view what, Duration duration);
void check_content(std::string_view what, std::string_view data, bool is_json);

/// Also sorts a hold's lines, and joins those of one item.
void check_order(StockOrder& order);

/// Whether a ledger at `stored` has to be migrated. Fails if it is newer, or if it is older and must not be.
bool needs_migration(std::int64_t stored, std::int64_t current, bool migrate);

}  // namespace semel::ledger
