#pragma once

#include "http/loop.hpp"
#include "semel/batcher.hpp"

namespace semel::relay {

/// Resumes on the loop once `work` has run on the ledger's thread.
struct OnLedger : std::suspend_always {
  Batcher& batcher;
  http::Loop& loop;
  const std::function<void(Ledger&)>& work;

  void await_suspend(std::coroutine_handle<> waiter) const {
    // It cannot be refused: callers keep far fewer waiting than the queue holds.
    (void)batcher.run([&job = work, &home = loop, waiter](Ledger& ledger) {
      job(ledger);
      home.post([waiter] { waiter.resume(); });
    });
  }
};

}  // namespace semel::relay
