#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#include "semel/ledger.hpp"

namespace semel {

/// A ledger on a thread of its own, for callers that have no transaction. The stock calls that arrive during one commit
/// share the next, so one hot item costs one lock and one flush a batch. Any thread may call.
///
/// A call that takes a function never blocks. The function runs on the batcher's thread once the change is durable, or
/// on the caller's if the call is refused at once. It must not throw, nor make a blocking call to the same batcher.
class Batcher {
 public:
  /// Past this many waiting calls, a new one fails at once.
  static constexpr std::size_t max_queued = 65'536;

  template <class T>
  using Done = std::function<void(Result<T>)>;

  /// Give it a ledger from `open`, whose connection nothing else uses.
  explicit Batcher(Ledger ledger);
  /// Finishes what is queued.
  ~Batcher();
  Batcher(const Batcher&) = delete;
  Batcher& operator=(const Batcher&) = delete;

  void stock_take(std::string_view sku, std::int64_t quantity, Done<bool> done);
  void stock_hold(std::string_view hold_id, std::vector<StockLine> lines, Duration ttl, Done<Hold> done);
  void stock_confirm(std::string_view hold_id, Done<Hold> done);
  void stock_release(std::string_view hold_id, Done<Hold> done);

  /// Runs any other calls on the batcher's thread, between two batches. Fails only if the queue is full.
  Result<> run(std::function<void(Ledger&)> work);

  // These block until the change is durable.
  Result<bool> stock_take(std::string_view sku, std::int64_t quantity);
  Result<Hold> stock_hold(std::string_view hold_id, std::vector<StockLine> lines, Duration ttl);
  Result<Hold> stock_confirm(std::string_view hold_id);
  Result<Hold> stock_release(std::string_view hold_id);

 private:
  class Queue;
  std::unique_ptr<Queue> queue_;
};

}  // namespace semel
