#pragma once

// What an operator does with keys, from the command line or the admin API. Every call blocks.

#include <boost/json/value.hpp>

#include "ledger/key_store.hpp"

namespace semel::admin {

struct KeyChoice {
  /// An idempotency key, or the id that a list gives.
  std::optional<std::string> name;
  std::optional<std::string> state;
  std::optional<std::string> tenant;
  std::optional<std::string> principal;
  std::optional<std::string> use_case;
  /// A list's `next`.
  std::optional<std::string> cursor;
};

/// `items`, newest first, and `next`.
Result<boost::json::value> list_keys(ledger::KeyStore& store, const KeyChoice& choice, std::int64_t limit);

/// With its reply. Null if there is none.
Result<boost::json::value> show_key(ledger::KeyStore& store, const KeyChoice& choice);

/// Each header is "Name: value".
Result<ledger::StoredReply> make_reply(std::int64_t status, const std::vector<std::string>& headers, std::string body);

/// Stores the reply or, with none, frees the key, and logs that as the work of `who`. Null if there is no such key.
Result<boost::json::value> settle_key(ledger::KeyStore& store, const KeyChoice& choice,
                                      const std::optional<ledger::StoredReply>& reply, bool force,
                                      std::string_view who);

}  // namespace semel::admin
