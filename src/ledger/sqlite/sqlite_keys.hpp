#pragma once

#include <memory>
#include <string>

#include "ledger/key_store.hpp"

namespace semel::ledger::sqlite {

/// With `migrate`, creates or upgrades the file; without, it has to be current already.
Result<std::unique_ptr<KeyStore>> open_keys(const std::string& path, bool migrate, const Clock& clock);

/// Whether `open_keys` would succeed, without creating or changing anything.
Result<> check(const std::string& path, bool migrate);

}  // namespace semel::ledger::sqlite
