#pragma once

#include <coroutine>

#include "io/loop.hpp"
#include "ledger/key_ledger.hpp"

namespace semel::gateway {

/// One loop's way to the ledger. What one turn of the loop asks for is handed over together, at the turn's end. A
/// coroutine that awaits `commit` goes on once its operation is durable or has failed.
class LedgerQueue {
 public:
  LedgerQueue(ledger::KeyLedger& ledger, io::Loop& loop) : ledger_(ledger), loop_(loop) {}

  template <class Operation>
  struct [[nodiscard]] Commit : std::suspend_always {
    LedgerQueue& queue;
    std::vector<Operation*>& list;
    Operation& operation;

    void await_suspend(std::coroutine_handle<> waiter) const {
      operation.failure.reset();
      operation.over_share = false;
      operation.done = [&loop = queue.loop_, waiter] { loop.post([waiter] { waiter.resume(); }); };
      if (queue.batch_.empty()) queue.loop_.post([&owner = queue] { owner.ledger_.submit(owner.batch_); });
      list.push_back(&operation);
    }
  };

  Commit<ledger::Claim> commit(ledger::Claim& claim) { return {{}, *this, batch_.claims, claim}; }
  Commit<ledger::Event> commit(ledger::Event& event) { return {{}, *this, batch_.events, event}; }
  Commit<ledger::Settlement> commit(ledger::Settlement& settlement) {
    return {{}, *this, batch_.settlements, settlement};
  }

 private:
  ledger::KeyLedger& ledger_;
  io::Loop& loop_;
  ledger::KeyLedger::Batch batch_;
};

}  // namespace semel::gateway
