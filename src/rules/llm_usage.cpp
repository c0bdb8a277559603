#include "rules/json_visitor.hpp"
#include "semel/limit.hpp"
#include "semel/llm.hpp"

namespace semel {
namespace {

/// An event that is larger is not the usage chunk, and passes as it comes.
constexpr std::size_t max_held_event = 16'384;

class UsageHandler : public rules::JsonPath {
 public:
  bool on_array_end(std::size_t count, Code& code) {
    JsonPath::on_array_end(count, code);
    if (depth() == 1 && name() == "choices") has_choices = count > 0;
    return true;
  }

  bool on_int64(std::int64_t value, Text /*text*/, Code& /*code*/) {
    const bool at_start = depth() == 3 && name(1) == "message";
    const bool in_place = depth() == 2 || at_start || (depth() == 3 && name(1) == "response");
    if (!in_place || name(depth() - 1) != "usage") return true;
    value = std::clamp<std::int64_t>(value, 0, Limit::max_quota);
    const auto field = name();
    if (field == "input_tokens" || field == "prompt_tokens") usage.input = value;
    if (field == "output_tokens" || field == "completion_tokens") usage.output = value;
    if (field == "cache_read_input_tokens") usage.cache_reads = value;
    if (field == "cache_creation_input_tokens") usage.cache_writes = value;
    has_usage = true;
    only_begun = at_start;
    return true;
  }

  LlmUsage usage{.final = false};
  /// The last figures were those of Anthropic's message_start.
  bool only_begun = false;
  // Of the present document.
  bool has_usage = false;
  bool has_choices = false;
};

}  // namespace

class UsageReader::State {
 public:
  explicit State(Form form) : form_(form) {}

  const LlmUsage& usage() const { return parser_.handler().usage; }

  std::string_view read(std::string_view piece) {
    passed_.clear();
    if (piece.empty()) {
      auto& found = parser_.handler();
      found.usage.final = !found.only_begun && (found.usage.input || found.usage.output);
      passed_.swap(held_);
      return passed_;
    }
    if (form_ == Form::json) return parse(piece), piece;
    for (auto rest = piece; !rest.empty();) {
      const auto line = rest.substr(0, std::min(rest.find('\n'), rest.size() - 1) + 1);
      rest.remove_prefix(line.size());
      if (form_ == Form::events_without_usage) held_ += line;
      read_line(line);
    }
    if (held_.size() > max_held_event) release(true);
    return form_ == Form::events ? piece : passed_;
  }

 private:
  void parse(std::string_view text) {
    if (!invalid_ && !parser_.done()) parser_.write_some(true, text.data(), text.size(), invalid_);
  }

  /// A line, or the part of one that has come.
  void read_line(std::string_view part) {
    constexpr std::string_view data = "data:";
    const auto taken = part.substr(0, data.size() - line_start_.size());
    line_start_ += taken;
    if (line_start_ == data && part.size() > taken.size()) parse(part.substr(taken.size()));
    if (!part.ends_with('\n')) return;
    const bool ends_event = line_start_ == "\n" || line_start_ == "\r\n";
    line_start_.clear();
    if (!ends_event) return;
    auto& found = parser_.handler();
    if (found.has_usage && !found.has_choices && !begun_to_pass_) held_.clear();
    release(false);
    found.has_usage = found.has_choices = false;
    invalid_.clear();
    parser_.reset();
  }

  void release(bool unfinished) {
    // Inside a string, these quotes would be escaped.
    for (const std::string_view filler : {R"(,"usage":null)", R"(, "usage": null)"}) {
      if (const auto at = held_.rfind(filler); at != std::string::npos) held_.erase(at, filler.size());
    }
    passed_ += held_;
    held_.clear();
    begun_to_pass_ = unfinished;
  }

  Form form_;
  boost::json::basic_parser<UsageHandler> parser_{
      boost::json::parse_options{.max_depth = 256, .allow_invalid_utf8 = true}};
  boost::json::error_code invalid_;
  std::string line_start_;
  std::string held_;
  std::string passed_;
  bool begun_to_pass_ = false;
};

UsageReader::UsageReader(Form form) : state_(std::make_unique<State>(form)) {}
UsageReader::~UsageReader() = default;

std::string_view UsageReader::read(std::string_view piece) { return state_->read(piece); }
const LlmUsage& UsageReader::usage() const { return state_->usage(); }

}  // namespace semel
