#pragma once

#include "counters/redis/link.hpp"
#include "counters/store.hpp"

namespace semel::counters::redis {

/// The operations of a transaction that go in its next call.
inline std::span<Operation> current_operations(Transaction& transaction) {
  return std::span(transaction.operations).subspan(transaction.next_operation, transaction.operations_in_call);
}

/// One run of decide.lua, for transactions with one time and, in a cluster, one slot.
struct ScriptCall {
  /// With `by_digest` false the script itself is sent, which also teaches it to the server.
  void send(Link& link, bool by_digest, Duration default_lease) const;
  /// Fills in the decisions.
  void read(std::string_view reply) const;

  std::vector<std::shared_ptr<Transaction>> transactions;
  std::size_t operations = 0;
};

}  // namespace semel::counters::redis
