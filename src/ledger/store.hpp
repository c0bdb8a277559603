#pragma once

#include <memory>
#include <string>

#include "ledger/key_store.hpp"
#include "semel/ledger.hpp"

namespace semel::ledger {

/// Where a ledger is. Each thing that it opens has a connection of its own.
class Store {
 public:
  /// A service gives up on a silent server soon, and opens while the server is down.
  enum class User : std::uint8_t { service, interactive };

  virtual ~Store() = default;

  /// Without any secret.
  virtual std::string name() const = 0;
  /// Whether opening would succeed, without creating or changing anything.
  virtual Result<> check() const = 0;

  /// Writes a copy that is whole and consistent to a new file, while the ledger is in use. It upgrades nothing.
  virtual Result<> back_up(const std::string& file) const = 0;

  virtual Result<std::unique_ptr<KeyStore>> open_keys(User user) const = 0;
  virtual Result<Ledger> open_ledger(User user) const = 0;

 protected:
  template <class T>
  Result<T> named(Result<T> result) const {
    if (!result) return Error{"the ledger " + name() + " cannot be used: " + result.error().message};
    return result;
  }
};

std::unique_ptr<Store> sqlite_store(const std::string& path, const LedgerOptions& options);
std::unique_ptr<Store> postgres_store(const std::string& url, const LedgerOptions& options);

/// The SQL that brings the schema of any version to this one's.
std::string postgres_migration();

}  // namespace semel::ledger
