#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "admin/keys.hpp"
#include "admin/messages.hpp"
#include "config/load.hpp"
#include "ledger/store.hpp"

namespace semel::cli {

/// The one place that knows which stores there are.
std::unique_ptr<ledger::Store> choose_store(const config::LedgerSettings& settings);
enum class IfAway : std::uint8_t { fail, start_without };
/// None for memory.
Result<std::shared_ptr<CounterStore>> open_counters(const config::CounterSettings& settings, IfAway if_away);
/// For a command on records. It creates nothing, since a mistyped name must not look like an empty ledger.
Result<std::unique_ptr<ledger::Store>> existing_store(const config::Flags& flags);

Result<Ledger> existing_ledger(const config::Flags& flags);

/// What a list's --limit means.
inline std::int64_t most_listed(std::int64_t limit) { return limit == 0 ? INT64_MAX : limit; }

/// For the log of changes.
std::string operator_name();

/// For a terminal: text made printable, and nothing for null.
std::string shown(const boost::json::value& value);
/// As JSON, or a line for each member and for each item of a list.
void print_record(const boost::json::object& record, bool as_json);

Result<> serve(const config::Flags& flags);
Result<> check(const config::Flags& flags);
Result<> migrate(const config::Flags& flags, bool print);
Result<> backup(const config::Flags& flags, const std::string& file);

struct KeysOptions {
  admin::KeyChoice choice;
  /// 0 for all.
  std::int64_t limit = 100;
  bool json = false;
  bool force = false;

  int status = 0;
  std::string body;
  std::optional<std::string> body_file;
  std::vector<std::string> headers;
};

Result<> list_keys(const config::Flags& flags, const KeysOptions& options);
Result<> show_key(const config::Flags& flags, const KeysOptions& options);
Result<> resolve_key(const config::Flags& flags, const KeysOptions& options);
Result<> release_key(const config::Flags& flags, const KeysOptions& options);

struct OutboxOptions {
  admin::MessageChoice choice;
  /// 0 for all.
  std::int64_t limit = 100;
  bool json = false;
  bool force = false;
};

Result<> list_outbox(const config::Flags& flags, const OutboxOptions& options);
Result<> show_outbox(const config::Flags& flags, const OutboxOptions& options);
Result<> retry_outbox(const config::Flags& flags, const OutboxOptions& options);
Result<> discard_outbox(const config::Flags& flags, const OutboxOptions& options);

struct StockOptions {
  std::string sku;
  std::string quantity;
  /// 0 for all.
  std::int64_t limit = 1'000;
  bool json = false;
};

Result<> list_stock(const config::Flags& flags, const StockOptions& options);
Result<> set_stock(const config::Flags& flags, const StockOptions& options);
Result<> audit_stock(const config::Flags& flags, const StockOptions& options);

}  // namespace semel::cli
