#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "semel/once.hpp"
#include "semel/outbox.hpp"
#include "semel/result.hpp"
#include "semel/stock.hpp"

namespace semel {

namespace ledger {
class Session;
}  // namespace ledger

enum class Revision : std::uint8_t { current, stale };

/// Semel's records on one database connection; see semel/sqlite.hpp and semel/postgres.hpp. A call joins the
/// connection's open transaction, or else is a transaction of its own.
///
/// Every call blocks, and one thread at a time may call. A Batcher has the forms that do not block.
/// After an Error inside a transaction, roll it back.
class Ledger {
 public:
  explicit Ledger(std::unique_ptr<ledger::Session> session);
  ~Ledger();
  Ledger(Ledger&& other) noexcept;
  Ledger& operator=(Ledger&& other) noexcept;

  /// Begins, runs `work` and commits. If `work` fails or throws, it rolls back.
  Result<> transact(const std::function<Result<>()>& work);

  /// Begins a transaction and, if the key is fresh, runs `work` in it and commits with the receipt that `work` gives.
  /// With no receipt, an Error or an exception it rolls back, and the same key can succeed later.
  Result<Once> once(const OnceKey& key, const Content& request,
                    const std::function<Result<std::optional<Content>>()>& work, const OnceOptions& options = {});

  /// The same in steps, inside a transaction. After `fresh`, the commit fails unless one of the other two was called.
  Result<Once> once_begin(const OnceKey& key, const Content& request, const OnceOptions& options = {});
  Result<> once_finish(const OnceKey& key, const Content& receipt);
  Result<> once_abandon(const OnceKey& key);

  /// True the first time, and false for a duplicate within 30 days.
  Result<bool> inbox_accept(std::string_view source, std::string_view event_id);

  /// Gives the message's id. An id that the destination already has adds nothing.
  Result<std::string> outbox_put(const Message& message);

  /// These three give the available quantity: on hand less live holds. Only `stock_set` takes an unknown item.
  Result<std::int64_t> stock_set(std::string_view sku, std::int64_t quantity);
  Result<std::int64_t> stock_add(std::string_view sku, std::int64_t quantity);
  Result<std::int64_t> stock_available(std::string_view sku);
  Result<bool> stock_take(std::string_view sku, std::int64_t quantity);
  /// All of the lines or none. A repeat gets the hold's present state.
  Result<Hold> stock_hold(std::string_view hold_id, std::vector<StockLine> lines, Duration ttl);
  /// These two give how the hold ended. A late confirm succeeds if the units are still there.
  Result<Hold> stock_confirm(std::string_view hold_id);
  Result<Hold> stock_release(std::string_view hold_id);

  /// The new revision's number; none if `expected` is given and is not the current one.
  Result<std::optional<std::int64_t>> revision_publish(std::string_view name, std::string_view snapshot_json,
                                                       std::optional<std::int64_t> expected = {});
  /// 0 before the first.
  Result<std::int64_t> revision_current(std::string_view name);
  /// JSON with the same value as was published; none if there is no such revision.
  Result<std::optional<std::string>> revision_read(std::string_view name, std::int64_t revision);
  /// `current` stays true until the transaction ends.
  Result<Revision> revision_require(std::string_view name, std::int64_t revision);

  /// Deletes up to `most` expired records of each kind, closes as many lines of expired holds, and says how many.
  Result<std::int64_t> reap(std::int64_t most = 10'000);

  /// For Semel's own use.
  ledger::Session& session() { return *session_; }

 private:
  std::unique_ptr<ledger::Session> session_;
};

struct LedgerOptions {
  /// Whether to create or upgrade Semel's tables. Otherwise they have to be current.
  bool migrate = true;
  /// SQLite only, for tests. It has to outlive the ledger; the default is wall_clock().
  const Clock* clock = nullptr;
};

}  // namespace semel
