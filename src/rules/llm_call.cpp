#include <queue>

#include "base/text.hpp"
#include "rules/json_members.hpp"
#include "rules/json_visitor.hpp"
#include "rules/llm.hpp"

namespace semel {
namespace {

constexpr std::int64_t max_attachment_characters = 4'000;
constexpr std::int64_t max_stated_number = 1'000'000'000;
constexpr std::size_t max_model_length = 256;

// The provider is the judge of what is valid, so that a body which it takes is never counted as free.
constexpr boost::json::parse_options lenient{.max_depth = 1'024, .allow_invalid_utf8 = true};

class CallReader : public rules::JsonPath {
 public:
  /// The length of the next name or string, of which the parser may see only the start.
  void expect_length(std::int64_t characters) { lengths_.push(characters); }

  bool on_key(Text text, std::size_t size, Code& code) {
    JsonPath::on_key(text, size, code);
    const auto characters = next_length();
    if (depth() > 1) call.characters += characters;
    call.uses_cache = call.uses_cache || name() == "cache_control";
    if (is_top("stream_options")) {
      call.has_stream_options = true;
      call.asks_for_usage = false;
    }
    return true;
  }

  bool on_string_part(Text text, std::size_t size, Code& /*code*/) {
    const bool first = size == text.size();
    if (first) {
      attachment_ = name() == "data" || name() == "file_data" || (name().ends_with("url") && text.starts_with("data:"));
    }
    if (!is_top("model")) return true;
    if (first) call.model.clear();
    call.model += std::string_view(text).substr(0, max_model_length - call.model.size());
    return true;
  }

  bool on_string(Text text, std::size_t size, Code& code) {
    on_string_part(text, size, code);
    // Some servers take a number in quotes.
    if (const auto number = depth() == 1 ? to_integer(text) : std::nullopt) on_int64(*number, text, code);
    const auto characters = next_length();
    if (!is_top("model")) call.characters += attachment_ ? std::min(characters, max_attachment_characters) : characters;
    return true;
  }

  bool on_bool(bool value, Code& /*code*/) {
    if (is_top("stream")) call.streams = value;
    if (depth() == 2 && name(1) == "stream_options" && name() == "include_usage") call.asks_for_usage = value;
    return true;
  }

  bool on_uint64(std::uint64_t /*value*/, Text text, Code& code) { return on_int64(max_stated_number, text, code); }
  bool on_double(double value, Text text, Code& code) {
    // The parser reads 0e999 as NaN.
    const auto bounded = value > 0 ? std::min(value, static_cast<double>(max_stated_number)) : 0;
    return on_int64(static_cast<std::int64_t>(bounded), text, code);
  }
  bool on_int64(std::int64_t value, Text /*text*/, Code& /*code*/) {
    value = std::clamp<std::int64_t>(value, 0, max_stated_number);
    // A number inside the prompt may be a token.
    if (depth() > 1) call.characters += 4;
    if (is_top("stream")) call.streams = value != 0;
    if (is_top("n")) choices = std::max<std::int64_t>(value, 1);
    if (is_top("max_tokens") || is_top("max_completion_tokens") || is_top("max_output_tokens")) {
      call.max_output = std::max(call.max_output.value_or(0), value);
    }
    return true;
  }

  LlmCall call;
  std::int64_t choices = 1;

 private:
  bool is_top(std::string_view member) const { return depth() == 1 && name() == member; }

  std::int64_t next_length() {
    if (lengths_.empty()) return 0;
    const auto characters = lengths_.front();
    lengths_.pop();
    return characters;
  }

  std::queue<std::int64_t> lengths_;
  bool attachment_ = false;
};

/// Gives the parser a body with its long strings cut short, a piece at a time. The parser unescapes a string byte by
/// byte, and only its length matters here.
class OutlineParser {
 public:
  /// False if the body is not JSON.
  bool read(std::string_view body) {
    std::size_t backslash = body.find('\\');
    std::size_t taken = 0;
    for (auto start = body.find('"'); start != std::string_view::npos; start = body.find('"', start + 1)) {
      std::size_t escaping = 0;
      bool has_surrogate = false;
      auto end = body.find('"', ++start);
      for (; backslash < end && backslash + 2 < body.size(); backslash = body.find('\\', backslash + 2)) {
        const bool coded = body[backslash + 1] == 'u';
        escaping += coded ? 3 : 1;
        has_surrogate = has_surrogate || (coded && lower(body[backslash + 2]) == 'd');
        if (backslash + 1 == end) end = body.find('"', end + 1);
      }
      if (end == std::string_view::npos || invalid_) return false;
      const auto content = body.substr(start, end - start);
      reader().expect_length(static_cast<std::int64_t>(content.size() - std::min(escaping, content.size())));
      // JavaScript writes half of a surrogate pair when it cuts a string. Servers take that, and the parser does not.
      const bool shortened = content.size() > max_kept_string || has_surrogate;
      if (shortened || start - taken > piece_bytes) {
        add(body.substr(taken, start - taken));
        const std::string_view stand_in = content.starts_with("data:") ? "data:" : "?";
        add(shortened ? stand_in : content);
        taken = end;
      }
      start = end;
    }
    add(body.substr(taken));
    parse(std::exchange(piece_, {}), false);
    return !invalid_;
  }

  CallReader& reader() { return parser_.handler(); }

 private:
  static constexpr std::size_t max_kept_string = 300;
  static constexpr std::size_t piece_bytes = 16'384;

  void add(std::string_view text) {
    if (piece_.size() + text.size() <= piece_bytes) {
      piece_ += text;
      return;
    }
    parse(piece_, true);
    piece_.clear();
    parse(text, true);
  }

  void parse(std::string_view text, bool more_follows) {
    if (!invalid_ && !parser_.done()) parser_.write_some(more_follows, text.data(), text.size(), invalid_);
  }

  boost::json::basic_parser<CallReader> parser_{lenient};
  boost::json::error_code invalid_;
  std::string piece_;
};

void replace_part(std::string& text, std::string_view part, std::string_view with) {
  text.replace(part.data() - text.data(), part.size(), with);
}

}  // namespace

LlmCall LlmCall::read(std::string_view body) {
  OutlineParser parser;
  if (!parser.read(without_byte_order_mark(body))) return {.max_output = 0};
  auto& call = parser.reader().call;
  if (call.max_output) *call.max_output *= parser.reader().choices;
  return std::move(call);
}

void rules::ask_for_usage(std::string& body, const LlmCall& call) {
  const auto options = call.has_stream_options ? find_member(body, "stream_options") : std::nullopt;
  if (!options) {
    body.insert(body.find('{') + 1, R"("stream_options":{"include_usage":true},)");
  } else if (const auto asked = find_member(*options, "include_usage")) {
    replace_part(body, *asked, "true");
  } else if (options->starts_with('{') && options->find('"') != std::string_view::npos) {
    replace_part(body, options->substr(0, 1), R"({"include_usage":true,)");
  } else {
    replace_part(body, *options, R"({"include_usage":true})");
  }
}

}  // namespace semel
