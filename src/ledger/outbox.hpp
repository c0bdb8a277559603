#pragma once

// What producers, relays and operators need of the outbox. Failures are thrown.

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "rules/retention.hpp"
#include "semel/outbox.hpp"

namespace semel::ledger {

/// Starts the destinations of events that came to webhook routes.
inline constexpr std::string_view webhook_prefix = "webhook:";

/// A message under a relay's lease.
struct Delivery {
  /// The ledger's own number for it. It grows with each message.
  std::int64_t number = 0;
  std::int64_t holder = 0;
  std::int64_t failures = 0;
  std::string id;
  /// Of a webhook: its request line and fields.
  std::string head;
  std::string payload;
};

/// What a relay says of a message that it holds.
struct Report {
  /// The stores' SQL has these numbers.
  enum class Kind : std::uint8_t { delivered = 0, failed = 1, dead = 2, untried = 3, renew = 4 };

  std::int64_t number = 0;
  std::int64_t holder = 0;
  Kind kind = Kind::untried;
  /// Until the next attempt, or the new lease.
  Duration delay{};
  int status = 0;
  /// Printable.
  std::string error;
};

/// One destination's part in a relay's turn.
struct Round {
  std::string destination;
  Duration lease{};
  std::vector<Report> reports;
  int wanted = 0;
  /// The last message may go past it.
  std::int64_t wanted_bytes = 0;
  /// The store may pass over messages that were due before this, which spares it the index's dead entries.
  Time from;

  // The answer.
  std::vector<Delivery> claimed;
  Time next_from;
  /// More may be due already.
  bool more = false;
  /// Another transaction has locked the destination, and nothing of this round was done.
  bool locked_out = false;
};

enum class MessageState : std::uint8_t { pending, dead, delivered, discarded };
std::string_view name_of(MessageState state);
std::optional<MessageState> message_state_named(std::string_view name);

struct MessageFilter {
  std::optional<std::string> id;
  std::optional<std::string> destination;
  std::optional<MessageState> state;
  /// Of its creation.
  std::optional<Time> since;
  std::optional<Time> until;
  /// Only lower numbers, for the next page.
  std::optional<std::int64_t> before;
  std::int64_t limit = 100;
};

struct FailedAttempt {
  Time at;
  int status = 0;
  std::string error;
};

struct MessageRecord {
  std::int64_t number = 0;
  std::string id;
  std::string destination;
  std::string ordering_key;
  MessageState state = MessageState::pending;
  Time created_at;
  std::int64_t size = 0;
  std::int64_t failures = 0;
  /// None while it waits for an earlier message of its key.
  std::optional<Time> due_at;
  std::optional<Time> ended_at;
  /// Of the last attempt.
  int status = 0;
  std::string error;
};

struct MessageContent {
  std::string head;
  std::string payload;
  std::vector<FailedAttempt> failures;
};

struct Backlog {
  std::string destination;
  std::int64_t pending = 0;
  std::int64_t dead = 0;
  /// How long the oldest pending message has been waiting, not counting a delay that was asked for.
  Duration oldest{};
};

class OutboxRecords {
 public:
  virtual ~OutboxRecords() = default;

  virtual std::string put(const Message& message) = 0;

  /// In one commit. The rounds are in the order of their destinations. Reports can be repeated without harm.
  virtual void turn(std::span<Round> rounds, std::int64_t holder) = 0;
  /// Those with a message that is waiting to be tried.
  virtual std::vector<std::string> destinations() = 0;

  /// Looks at a page of the pending messages whose numbers are above `after`, and applies rules::correct_timing. Gives
  /// the next call's `after`, which is 0 once it has reached the end.
  virtual std::int64_t correct_timings(std::int64_t after, Duration lease) = 0;

  /// Newest first.
  virtual std::vector<MessageRecord> list(const MessageFilter& filter) = 0;
  virtual MessageContent read(std::int64_t number) = 0;
  /// These two take those of one destination's messages that no relay holds, and say how many they changed.
  virtual std::int64_t retry(const std::string& destination, std::span<const std::int64_t> numbers) = 0;
  virtual std::int64_t discard(const std::string& destination, std::span<const std::int64_t> numbers) = 0;
  virtual std::vector<Backlog> backlog() = 0;
};

}  // namespace semel::ledger
