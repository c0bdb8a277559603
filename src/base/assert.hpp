#pragma once

#include <source_location>
#include <string_view>

namespace semel {

[[noreturn]] void fail_assertion(std::string_view invariant, const std::source_location& where);

/// Ends the process unless the invariant holds, in release builds too. That is the safe way out, since the ledger is
/// right after a crash at any point, whereas going on could repeat an effect.
inline void assert_that(bool holds, std::string_view invariant,
                        const std::source_location& where = std::source_location::current()) {
  if (!holds) fail_assertion(invariant, where);
}

}  // namespace semel
