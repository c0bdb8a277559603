#include "rules/key_record.hpp"

#include <array>

#include "base/text.hpp"

namespace semel::rules {
namespace {

constexpr std::array<std::string_view, key_state_count> state_names{"running", "finished", "unknown", "not_kept",
                                                                    "repeatable"};

}  // namespace

std::string_view name_of(KeyState state) { return state_names.at(static_cast<std::size_t>(state)); }

std::optional<KeyState> key_state_named(std::string_view name) { return enumerator_named<KeyState>(name, state_names); }

KeyState present_state(KeyState stored, bool lease_lapsed, bool transactional) {
  if (stored != KeyState::running || !lease_lapsed) return stored;
  return transactional ? KeyState::repeatable : KeyState::unknown;
}

bool can_take_over(KeyState present, bool transactional, bool repeats) {
  if (present == KeyState::repeatable) return transactional || repeats;
  return present == KeyState::unknown && repeats;
}

bool can_settle(KeyState stored, Resolution resolution) {
  const bool is_made_again = static_cast<int>(stored) == static_cast<int>(resolution);
  return stored == KeyState::running || stored == KeyState::unknown || is_made_again;
}

bool closes_fence(Resolution resolution) {
  return resolution != Resolution::look_for_receipt && resolution != Resolution::unknown;
}

}  // namespace semel::rules
