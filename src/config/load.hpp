#pragma once

#include <optional>
#include <string>
#include <vector>

#include "config/settings.hpp"
#include "semel/result.hpp"

namespace semel::config {

/// What the command line gave. A flag wins over the file, except that limits add to the file's.
struct Flags {
  std::optional<std::string> config;
  std::optional<std::string> upstream;
  std::optional<std::string> listen;
  std::optional<std::string> ledger;
  std::vector<std::string> limits;
  std::vector<std::string> trusted_proxies;
};

Result<Settings> load(const Flags& flags);

/// Reads only the ledger's settings, so that an operator needs none of the gateway's secrets.
Result<LedgerSettings> load_ledger(const Flags& flags);

}  // namespace semel::config
