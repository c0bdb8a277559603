#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "semel/clock.hpp"

namespace semel {

/// What a record is unique on. Each part is up to 512 bytes of UTF-8, and only the key cannot be empty.
struct OnceKey {
  std::string principal;
  std::string key;
  std::string use_case{};
  std::string tenant{};
};

/// A request or a receipt, of up to 32 MB. Two JSON requests are the same if their values are equal.
struct Content {
  std::string data;
  bool is_json = false;

  static Content json(std::string text) { return {std::move(text), true}; }
  static Content bytes(std::string data) { return {std::move(data), false}; }

  bool operator==(const Content&) const = default;
};

struct OnceOptions {
  /// How long a duplicate waits for the first transaction to end. Zero never waits.
  Duration wait = std::chrono::milliseconds{200};
  Duration retention = std::chrono::hours{24};
};

struct Once {
  enum class Outcome : std::uint8_t {
    /// The key is this transaction's. From `Ledger::once`, the work has run and is committed.
    fresh,
    replay,
    /// The key was used for another request.
    mismatch,
    /// Try again, in a new transaction.
    in_flight,
    /// Only from `Ledger::once`: the work gave no receipt, and was rolled back.
    abandoned,
  };

  Outcome outcome = Outcome::fresh;
  /// Byte for byte what was stored.
  Content receipt{};
};

}  // namespace semel
