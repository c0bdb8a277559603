#pragma once

#include <coroutine>

#include "http/loop.hpp"
#include "ledger/key_ledger.hpp"

namespace semel::gateway {

/// One loop's way to the ledger. What one turn of the loop asks for is handed over together, at the turn's end.
class LedgerQueue {
 public:
  LedgerQueue(ledger::KeyLedger& ledger, http::Loop& loop) : ledger_(ledger), loop_(loop) {}

  template <class Operation>
  struct [[nodiscard]] Durable : std::suspend_always {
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

  Durable<ledger::Claim> commit(ledger::Claim& claim) { return {{}, *this, batch_.claims, claim}; }
  Durable<ledger::Event> commit(ledger::Event& event) { return {{}, *this, batch_.events, event}; }
  Durable<ledger::Settlement> commit(ledger::Settlement& settlement) {
    return {{}, *this, batch_.settlements, settlement};
  }

 private:
  ledger::KeyLedger& ledger_;
  http::Loop& loop_;
  ledger::KeyLedger::Batch batch_;
};

}  // namespace semel::gateway
