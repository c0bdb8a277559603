#include "cli/commands.hpp"

#include <iostream>

#include "base/text.hpp"
#include "gateway/server.hpp"
#include "ledger/sqlite/sqlite_keys.hpp"

namespace semel::cli {

Result<std::unique_ptr<ledger::KeyStore>> open_key_store(const config::LedgerSettings& settings) {
  return ledger::sqlite::open_keys(settings.sqlite_path, settings.migrate, wall_clock());
}

Result<> check(const config::Flags& flags) {
  const auto settings = config::load(flags);
  if (!settings) return settings.error();
  if (auto loaded = gateway::Server::check(*settings); !loaded) return loaded;
  if (auto usable = ledger::sqlite::check(settings->ledger.sqlite_path, settings->ledger.migrate); !usable)
    return usable;
  for (const auto& warning : settings->warnings) std::cerr << "warning: " << warning << '\n';
  std::cout << concat("The settings are valid. Limits: ", settings->limits.size(),
                      ". Routes: ", settings->routes.size(), ".\n");
  return {};
}

Result<> migrate(const config::Flags& flags) {
  auto settings = config::load_ledger(flags);
  if (!settings) return settings.error();
  settings->migrate = true;
  if (const auto store = open_key_store(*settings); !store) return store.error();
  std::cout << "The ledger is up to date.\n";
  return {};
}

}  // namespace semel::cli
