#pragma once

// How a key's record moves between its states. Both ledgers run these very rules: SQLite calls them, and PostgreSQL is
// given their tables of results.

#include <cstdint>
#include <optional>
#include <string_view>

namespace semel::rules {

/// Ledgers store these numbers.
enum class KeyState : std::uint8_t {
  running = 0,
  finished = 1,
  /// Sent, with no reply.
  unknown = 2,
  /// Finished, with a reply too large to store.
  not_kept = 3,
  /// Failed or unknown at an upstream that de-duplicates by itself, so the same request may go again.
  repeatable = 4,
};
inline constexpr int key_state_count = 5;

std::string_view name_of(KeyState state);
std::optional<KeyState> key_state_named(std::string_view name);

/// What an attempt asks for its key. Those that name a state have its number. A transactional attempt's receipt goes
/// before any of them.
enum class Resolution : std::int8_t {
  /// The request had no effect, so the key is free again.
  release = -1,
  /// Changes nothing unless there is a receipt.
  look_for_receipt = 0,
  finished = 1,
  unknown = 2,
  not_kept = 3,
  repeatable = 4,
};

/// What the ledger answers.
enum class SettleResult : std::uint8_t {
  applied,
  /// The key is no longer this attempt's.
  superseded,
  /// The application has committed, and its receipt is now the key's reply.
  receipt_found,
  /// For `look_for_receipt`.
  no_receipt,
  /// The application is between commit_attempt and COMMIT, so nothing was changed.
  committing,
  /// The ledger failed. The change was most likely not applied, but may have been.
  failed,
};

/// Whether the attempt needs to do no more, and its lease may lapse.
constexpr bool ends_attempt(SettleResult result) {
  return result == SettleResult::applied || result == SettleResult::superseded || result == SettleResult::receipt_found;
}

/// The state as everybody is to see it. A lease that has lapsed shows that its gateway is gone. The request may have
/// had its effect, unless it is transactional: that one can be fenced off, and go again.
KeyState present_state(KeyState stored, bool lease_lapsed, bool transactional);

/// Whether a claim may take a key that has not expired. `transactional` is said of the attempt that has the key, and
/// `repeats` of a claim for the same request on a repeatable route.
bool can_take_over(KeyState present, bool transactional, bool repeats);

/// Whether the attempt that has the key can still settle it so. A late reply settles an unknown key, and a settlement
/// whose answer was lost can be made again.
bool can_settle(KeyState stored, Resolution resolution);

/// Whether a transactional attempt can no longer commit afterwards. An unknown key's fence stays open, so that a
/// receipt which comes later still settles it.
bool closes_fence(Resolution resolution);

}  // namespace semel::rules
