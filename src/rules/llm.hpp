#pragma once

// How each provider charges a call.

#include <array>

#include "semel/llm.hpp"

namespace semel::rules {

enum class Meter : std::uint8_t { requests, tokens, input_tokens, output_tokens };
inline constexpr std::size_t meter_count = 4;

/// What to reserve on one meter.
struct Estimate {
  std::int64_t reserved = 0;
  /// The provider charges at least this much, so a limit below it can never take the call.
  std::int64_t certain = 0;
};

/// `guess` is the output to expect where the call does not bound it.
Estimate estimate(Meter meter, const LlmCall& call, std::int64_t guess);

/// What the provider has charged; none while the usage does not tell.
std::optional<std::int64_t> charged(Meter meter, const LlmCall& call, const LlmUsage& usage);

/// The header in which the provider says what is left.
std::string_view remaining_header(LlmProvider provider, Meter meter);

/// Makes a streamed chat completion report its usage. `call` was read from the body.
void ask_for_usage(std::string& body, const LlmCall& call);

}  // namespace semel::rules
