#pragma once

// What a Ledger needs of a database, one interface a feature. Arguments have been checked, and failures are thrown.

#include <span>

#include "base/failure.hpp"
#include "ledger/outbox.hpp"
#include "semel/ledger.hpp"

namespace semel::ledger {

class OnceRecords {
 public:
  virtual ~OnceRecords() = default;

  virtual Once begin(const OnceKey& key, const Content& request, const OnceOptions& options) = 0;
  /// Begins a transaction and claims the key in it. Only after `fresh` is that transaction sure to be open.
  virtual Once begin_in_new_transaction(const OnceKey& key, const Content& request, const OnceOptions& options) = 0;
  virtual void finish(const OnceKey& key, const Content& receipt) = 0;
  virtual void abandon(const OnceKey& key) = 0;
  virtual bool accept_event(std::string_view source, std::string_view event_id) = 0;
};

struct StockOrder {
  enum class Action : std::uint8_t { take, hold, confirm, release };

  Action action = Action::take;
  std::string hold_id;
  /// One for a take; for a hold, sorted and each item once.
  std::vector<StockLine> lines;
  Duration ttl{};
};

/// An item as an operator sees it.
struct StockItem {
  std::string sku;
  std::int64_t on_hand = 0;
  /// By live holds.
  std::int64_t held = 0;
  /// Whether the item's total of holds is the sum of their lines.
  bool consistent = true;
};

class StockRecords {
 public:
  virtual ~StockRecords() = default;

  virtual std::int64_t set(std::string_view sku, std::int64_t quantity) = 0;
  virtual std::int64_t add(std::string_view sku, std::int64_t quantity) = 0;
  virtual std::int64_t available(std::string_view sku) = 0;
  /// A take that succeeds is `confirmed`.
  virtual Hold apply(const StockOrder& order) = 0;
  /// In their order, in one transaction of its own. An unknown or locked item fails its orders alone.
  virtual std::vector<Result<Hold>> apply_all(std::span<const StockOrder> orders) = 0;
  /// How many items have nothing on hand.
  virtual std::int64_t count_sold_out() = 0;
  /// By name, from the first that comes after `after`.
  virtual std::vector<StockItem> list(std::string_view after, std::int64_t limit) = 0;
};

class RevisionRecords {
 public:
  virtual ~RevisionRecords() = default;

  virtual std::optional<std::int64_t> publish(std::string_view name, std::string_view snapshot,
                                              std::optional<std::int64_t> expected) = 0;
  virtual std::int64_t current(std::string_view name) = 0;
  virtual std::optional<std::string> read(std::string_view name, std::int64_t revision) = 0;
  virtual bool require(std::string_view name, std::int64_t revision) = 0;
};

class Session {
 public:
  virtual ~Session() = default;

  virtual bool in_transaction() const = 0;
  virtual void begin() = 0;
  virtual void commit() = 0;
  /// Does nothing if no transaction is open.
  virtual void rollback() noexcept = 0;
  virtual std::int64_t reap(std::int64_t most) = 0;

  std::unique_ptr<OnceRecords> once;
  std::unique_ptr<OutboxRecords> outbox;
  std::unique_ptr<StockRecords> stock;
  std::unique_ptr<RevisionRecords> revisions;
};

Hold hold_named(std::string_view name);

}  // namespace semel::ledger
