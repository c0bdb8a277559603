#include "rules/canonical_json.hpp"

#include <algorithm>
#include <limits>
#include <vector>

#include "base/digest.hpp"
#include "base/text.hpp"
#include "rules/json_visitor.hpp"

namespace semel::rules {
namespace {

namespace json = boost::json;

/// A longer object stands in its parent as a digest, so that no byte is sorted again at every level above it.
constexpr std::size_t max_inline_object = 256;

/// As significant digits and a power of ten. False if the exponent is too long to count with.
bool append_number(std::string& out, std::string_view text) {
  const bool negative = text.starts_with('-');
  if (negative) text.remove_prefix(1);
  std::int64_t exponent = 0;
  if (const auto e = text.find_first_of("eE"); e != std::string_view::npos) {
    const auto written = to_integer(text.substr(e + (text[e + 1] == '+' ? 2 : 1)));
    if (!written || *written < INT32_MIN || *written > INT32_MAX) return false;
    exponent = *written;
    text = text.substr(0, e);
  }
  std::string digits(cut(text, '.'));
  digits += text;
  exponent -= std::ssize(text);
  const auto first = digits.find_first_not_of('0');
  if (first == std::string::npos) {
    out += "#0;";
    return true;
  }
  const auto end = digits.find_last_not_of('0') + 1;
  exponent += static_cast<std::int64_t>(digits.size() - end);
  append(out, negative ? "#-" : "#", std::string_view(digits).substr(first, end - first), "e", exponent, ";");
  return true;
}

class Canonicalizer : public JsonVisitor {
 public:
  explicit Canonicalizer(std::string* out) : out_(*out) {}

  bool on_null(json::error_code& /*ec*/) { return put('n'); }
  bool on_bool(bool value, json::error_code& /*ec*/) { return put(value ? 't' : 'f'); }
  bool on_array_begin(json::error_code& /*ec*/) { return put('['); }
  bool on_array_end(std::size_t /*count*/, json::error_code& /*ec*/) { return put(']'); }

  bool on_number_part(json::string_view text, json::error_code& /*ec*/) { return collect(text); }
  bool on_int64(std::int64_t /*value*/, json::string_view text, json::error_code& ec) { return number(text, ec); }
  bool on_uint64(std::uint64_t /*value*/, json::string_view text, json::error_code& ec) { return number(text, ec); }
  bool on_double(double /*value*/, json::string_view text, json::error_code& ec) { return number(text, ec); }

  bool on_string_part(json::string_view text, std::size_t /*size*/, json::error_code& /*ec*/) { return collect(text); }
  bool on_string(json::string_view text, std::size_t size, json::error_code& /*ec*/) {
    append(out_, "\"", size, ":", partial_, std::string_view(text));
    partial_.clear();
    return true;
  }

  bool on_key_part(json::string_view text, std::size_t /*size*/, json::error_code& /*ec*/) { return collect(text); }
  bool on_key(json::string_view text, std::size_t size, json::error_code& ec) {
    const auto start = out_.size();
    on_string(text, size, ec);
    members_.push_back({start, out_.size() - start});
    return true;
  }

  bool on_object_begin(json::error_code& /*ec*/) { return put('{'); }
  bool on_object_end(std::size_t count, json::error_code& /*ec*/) {
    if (count == 0) return put('}');
    const auto first = members_.end() - static_cast<std::ptrdiff_t>(count);
    const auto start = first->start;
    for (auto it = first; it != members_.end(); ++it) {
      it->size = (it + 1 == members_.end() ? out_.size() : (it + 1)->start) - it->start;
    }
    // Repeated names keep their order: parsers differ on which one wins.
    const std::string_view written = out_;
    std::sort(first, members_.end(), [&](const Member& a, const Member& b) {
      const int order = written.substr(a.start, a.name_size).compare(written.substr(b.start, b.name_size));
      return order != 0 ? order < 0 : a.start < b.start;
    });
    sorted_.clear();
    for (auto it = first; it != members_.end(); ++it) sorted_ += written.substr(it->start, it->size);
    members_.erase(first, members_.end());
    out_.resize(start);
    if (sorted_.size() > max_inline_object) {
      append(out_, "=", bytes_of(sha256({sorted_})));
    } else {
      out_ += sorted_;
    }
    return put('}');
  }

 private:
  struct Member {
    std::size_t start = 0;
    std::size_t name_size = 0;
    std::size_t size = 0;
  };

  bool put(char mark) {
    out_ += mark;
    return true;
  }
  bool collect(std::string_view text) {
    partial_ += text;
    return true;
  }
  bool number(std::string_view text, json::error_code& ec) {
    partial_ += text;
    if (!append_number(out_, partial_)) ec = json::error::exponent_overflow;
    partial_.clear();
    return !ec;
  }

  std::string& out_;
  std::string partial_;
  std::string sorted_;
  /// Of every object that is still open.
  std::vector<Member> members_;
};

}  // namespace

JsonForm canonical_json(std::string_view text, std::string& out) {
  json::parse_options options;
  options.max_depth = max_json_depth;
  json::basic_parser<Canonicalizer> parser(options, &out);
  json::error_code ec;
  const auto read = parser.write_some(false, text.data(), text.size(), ec);
  if (ec == json::error::too_deep) return JsonForm::too_deep;
  return ec || read != text.size() ? JsonForm::invalid : JsonForm::valid;
}

}  // namespace semel::rules
