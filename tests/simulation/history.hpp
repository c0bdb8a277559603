#pragma once

// What the clients and the application have seen in a run. It is all that the auditor gets, and uses nothing of
// Semel's.

#include <cstdint>
#include <string>
#include <vector>

namespace semel::simulation {

/// Microseconds of simulated time.
using Instant = std::int64_t;
inline constexpr Instant never = INT64_MAX / 2;

/// Something that a client or a producer wants to happen once. Each record is known by its index.
struct Operation {
  enum class Kind : std::uint8_t {
    guarded,
    repeatable,
    limited,
    webhook,
    forged_webhook,
    message,
    rolled_back_message
  };

  Kind kind = Kind::guarded;
  /// For a message, its ordering key. 0 is none.
  std::uint64_t ordering_key = 0;
  /// Its client has stopped trying because it had a last word.
  bool is_concluded = false;
};

/// One request of a client's.
struct Try {
  std::size_t operation = 0;
  /// Which server it went to, and which of that one's processes. The second is 0 if that changed meanwhile.
  std::size_t server = 0;
  std::size_t process = 0;
  Instant sent_at = 0;
  /// `never` unless a whole response came.
  Instant answered_at = never;
  int status = 0;
  /// Empty unless the response was a problem of the gateway's.
  std::string code;
  /// The gateway said that the request was not sent.
  bool is_denied = false;
  bool is_replayed = false;
  /// For a response of the application's, the execution that it names.
  std::size_t execution = 0;
  std::size_t body_hash = 0;
};

/// One request that reached the application.
struct Execution {
  std::size_t operation = 0;
  /// For a request of a client's, its try.
  std::size_t try_index = 0;
  Instant began_at = 0;
  Instant ended_at = never;
  int status = 0;
  std::size_t body_hash = 0;
  std::size_t body_bytes = 0;
  /// The request's body was what its sender had sent.
  bool was_intact = true;
  /// The application left the gateway without a whole response in time.
  bool misbehaved = false;
};

struct Fault {
  std::string kind;
  Instant began_at = 0;
  Instant ended_at = 0;
};

/// The settings that the promises depend on.
struct Promises {
  std::size_t limit_quota = 0;
  Instant limit_window = 0;
  Instant lease = 0;
  std::size_t max_reply_bytes = 0;
};

struct History {
  Promises promises;
  std::vector<Operation> operations;
  std::vector<Try> tries;
  std::vector<Execution> executions;
  std::vector<Fault> faults;
};

}  // namespace semel::simulation
