#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "config/load.hpp"
#include "ledger/key_store.hpp"

namespace semel::cli {

/// The one place that knows which stores there are.
Result<std::unique_ptr<ledger::KeyStore>> open_key_store(const config::LedgerSettings& settings);

Result<> serve(const config::Flags& flags);
Result<> check(const config::Flags& flags);
Result<> migrate(const config::Flags& flags);

struct KeysOptions {
  /// An idempotency key, or the id that `list` prints.
  std::string name;
  std::optional<std::string> state;
  std::optional<std::string> tenant;
  std::optional<std::string> principal;
  std::optional<std::string> use_case;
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

}  // namespace semel::cli
