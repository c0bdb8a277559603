#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace semel {

/// Whose rules of charging apply. `openai` also stands for the servers that follow its API.
enum class LlmProvider : std::uint8_t { openai, anthropic };

/// What a request's body says about its cost.
struct LlmCall {
  /// A body that is not JSON gives a call with no model and no cost.
  static LlmCall read(std::string_view body);

  std::string model{};
  /// Of the prompt. An image or a file counts as 4,000 at most.
  std::int64_t characters = 0;
  /// Over all the choices. Zero for a call that generates nothing.
  std::optional<std::int64_t> max_output{};
  /// A part of the prompt may be read from the provider's cache.
  bool uses_cache = false;
  bool streams = false;
  bool has_stream_options = false;
  bool asks_for_usage = false;
};

/// In tokens, as far as a reply has told.
struct LlmUsage {
  /// OpenAI's includes what was cached, and Anthropic's does not.
  std::optional<std::int64_t> input{};
  std::optional<std::int64_t> output{};
  std::int64_t cache_reads = 0;
  std::int64_t cache_writes = 0;
  /// The reply has ended as it should, so these are its last figures.
  bool final = true;

  std::int64_t total() const { return input.value_or(0) + output.value_or(0) + cache_reads + cache_writes; }
};

/// Finds the usage in a reply as it passes, in constant memory. One thread at a time may use it.
class UsageReader {
 public:
  enum class Form : std::uint8_t {
    json,
    events,
    /// Also takes out what `stream_options.include_usage` has added, for a client that did not ask for it.
    events_without_usage,
  };

  explicit UsageReader(Form form);
  ~UsageReader();
  UsageReader(const UsageReader&) = delete;
  UsageReader& operator=(const UsageReader&) = delete;

  /// Gives what to pass on, which is good until the next call. An empty piece marks the end of the reply.
  std::string_view read(std::string_view piece);
  const LlmUsage& usage() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace semel
