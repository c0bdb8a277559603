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

struct Remedied {
  std::int64_t changed = 0;
  /// The `before` with which to go on, if there may be more.
  std::optional<std::int64_t> next;
};

/// Takes the dead letters among those chosen, unless an id or another state is named: up to 10,000 in one call. It logs
/// the change as the work of `who`.
Result<Remedied> remedy_messages(Ledger& ledger, const MessageChoice& choice, Remedy remedy, std::string_view who);

}  // namespace semel::admin
