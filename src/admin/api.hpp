#pragma once

#include "admin/arguments.hpp"
#include "ledger/key_store.hpp"
#include "semel/ledger.hpp"

namespace semel::admin {

struct ApiCall {
  std::string_view method;
  /// Decoded, after /v1/.
  std::vector<std::string> path;
  Arguments arguments;
  /// For the log.
  std::string who;
};

/// Answers a call on keys, messages or stock. Null if there is no such call or record. It blocks.
Result<boost::json::value> answer(const ApiCall& call, ledger::KeyStore& keys, Ledger& ledger);

}  // namespace semel::admin
