#include "rules/llm.hpp"

#include <algorithm>

namespace semel::rules {
namespace {

std::int64_t tokens_in(const LlmCall& call, std::int64_t characters_each) {
  return (call.characters + characters_each - 1) / characters_each;
}

}  // namespace

Estimate estimate(Meter meter, const LlmCall& call, std::int64_t guess) {
  switch (meter) {
    case Meter::requests: return {1, 1};
    // OpenAI charges the larger of the output cap and its estimate of the prompt, and gives nothing back.
    case Meter::tokens:
      return {std::max(tokens_in(call, 4), call.max_output.value_or(guess)),
              std::max(tokens_in(call, 4) * 9 / 10, call.max_output.value_or(0))};
    // Anthropic corrects both, so reserving too much costs only a moment.
    case Meter::input_tokens: return {tokens_in(call, 3), call.uses_cache ? 0 : tokens_in(call, 6)};
    case Meter::output_tokens: break;
  }
  return {std::min(guess, call.max_output.value_or(guess)), 0};
}

std::optional<std::int64_t> charged(Meter meter, const LlmCall& call, const LlmUsage& usage) {
  if (meter == Meter::input_tokens && usage.input) return *usage.input + usage.cache_writes;
  if (!usage.final) return std::nullopt;
  if (meter == Meter::output_tokens) return usage.output;
  if (meter == Meter::tokens && !call.max_output && usage.output) return std::max(tokens_in(call, 4), *usage.output);
  return std::nullopt;
}

std::string_view remaining_header(LlmProvider provider, Meter meter) {
  constexpr std::array<std::string_view, meter_count> names{
      "x-ratelimit-remaining-requests", "x-ratelimit-remaining-tokens", "anthropic-ratelimit-input-tokens-remaining",
      "anthropic-ratelimit-output-tokens-remaining"};
  if (provider == LlmProvider::anthropic && meter == Meter::requests) return "anthropic-ratelimit-requests-remaining";
  return names.at(static_cast<std::size_t>(meter));
}

}  // namespace semel::rules
