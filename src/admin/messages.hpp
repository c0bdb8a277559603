#pragma once

// What an operator does with messages, from the command line or the admin API. Every call blocks.

#include <boost/json/value.hpp>
#include <functional>

#include "ledger/outbox.hpp"
#include "semel/ledger.hpp"

namespace semel::admin {

/// Which messages, as a person writes it.
struct MessageChoice {
  std::optional<std::string> id;
  std::optional<std::string> destination;
  std::optional<std::string> state;
  /// A time, or how long ago.
  std::optional<std::string> since;
  std::optional<std::string> until;
  std::optional<std::int64_t> before;
};

/// Calls `each` with up to `limit` summaries, newest first, in constant memory. Says how many there were.
Result<std::int64_t> list_messages(Ledger& ledger, const MessageChoice& choice, std::int64_t limit,
                                   const std::function<void(boost::json::object)>& each);

/// With its payload and its failed attempts. Null if there is none; an id that several destinations have is an error.
Result<boost::json::value> show_message(Ledger& ledger, const MessageChoice& choice);

enum class Remedy : std::uint8_t { retry, forced_retry, discard };

/// Takes the dead letters among those chosen, unless an id or another state is named. Says how many it changed.
Result<std::int64_t> remedy_messages(Ledger& ledger, const MessageChoice& choice, Remedy remedy,
                                     const std::function<void(std::int64_t)>& progress);

}  // namespace semel::admin
