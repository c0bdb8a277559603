#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "semel/limiter.hpp"

namespace semel {
namespace counters {

/// What is asked of one counter in a shared store.
struct Operation {
  /// The store's script has these numbers. `book` charges ahead of time, and `keep` renews a lease even if it was lost.
  enum class Op : std::uint8_t {
    take = 0,
    shadow = 1,
    peek = 2,
    undo = 3,
    renew = 4,
    adjust = 5,
    lower = 6,
    book = 7,
    keep = 8
  };

  Op op = Op::take;
  Limit limit;
  std::string key;
  std::int64_t amount = 0;
  /// The answer. Its lease also tells an undo or a renewal which charge is meant, whatever the algorithm.
  Decision decision;
  bool charged = false;
};

/// Operations that are charged all or nothing.
struct Transaction {
  enum class State : std::uint8_t { asked, answered, abandoned };

  std::vector<Operation> operations;
  /// None for the store's own clock.
  std::optional<Time> at;
  /// Runs on one of the store's threads, or inside `submit`, unless the transaction was abandoned.
  std::function<void(Transaction&)> done;
  /// Some operations may have been charged even so.
  bool failed = false;
  /// If it is both abandoned and answered, its charges have to be given back. The store does that if the asker had
  /// abandoned it first, and otherwise the asker does.
  State state = State::asked;
  /// Guards `state`, and is held while `done` runs, so that one who has abandoned it is never called.
  std::mutex hand_over;

  // For the store's own use.
  std::size_t next_operation = 0;
  std::size_t operations_in_call = 0;
  bool blocked = false;
  Time deadline;
};

/// On a thread with an event loop: how to run work at the end of the loop's turn. All the transactions of one turn then
/// wake a store's thread once.
inline thread_local std::function<void(std::function<void()>)> at_end_of_turn;

}  // namespace counters

class CounterStore {
 public:
  virtual ~CounterStore() = default;

  virtual const std::string& key_prefix() const = 0;
  /// Any thread may call, and it does not block. Every transaction is answered or failed in bounded time.
  virtual void submit(std::shared_ptr<counters::Transaction> transaction) = 0;
  virtual bool is_up() const = 0;

  /// Undoes the operations that were charged.
  void give_back(const counters::Transaction& transaction);
};

}  // namespace semel
