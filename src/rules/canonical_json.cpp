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
/// A longer object is digested member by member, which is slower but needs no sorted copy.
constexpr std::size_t max_copied_object = 65'536;

/// Writes into a string that grows in large steps. Appending to it token by token cost more than the parsing.
class Tape {
 public:
  explicit Tape(std::string& out) : out_(out), at_(out.data() + out.size()), end_(at_) {}
  ~Tape() { out_.erase(text().size()); }
  Tape(const Tape&) = delete;
  Tape& operator=(const Tape&) = delete;

  std::string_view text() const { return {out_.data(), at_}; }
  void cut_to(std::size_t size) { at_ = out_.data() + size; }

  void put(char mark) { at_ = std::fill_n(room_for(1), 1, mark); }
  void put(std::string_view text) { at_ = std::copy_n(text.data(), text.size(), room_for(text.size())); }
  void put_number(std::int64_t number) {
    constexpr std::size_t longest = 20;
    char* start = room_for(longest);
    at_ = std::to_chars(start, start + longest, number).ptr;
  }

 private:
  char* room_for(std::size_t more) {
    if (more > static_cast<std::size_t>(end_ - at_)) [[unlikely]] {
      grow(more);
    }
    return at_;
  }

  [[gnu::noinline]] void grow(std::size_t more) {
    const auto size = text().size();
    out_.resize(std::max(size + more, out_.capacity()));
    cut_to(size);
    end_ = out_.data() + out_.size();
  }

  std::string& out_;
  char* at_;
  char* end_;
};

/// As significant digits and a power of ten. False if the exponent is too long to count with.
[[gnu::flatten]] bool put_decimal(Tape& out, std::string_view text) {
  const bool negative = text.starts_with('-');
  if (negative) text.remove_prefix(1);
  const std::string_view digits(text.begin(), std::ranges::find(text, 'e', lower));
  std::int64_t exponent = 0;
  if (const auto e = digits.size(); e < text.size()) {
    const auto written = to_integer(text.substr(e + (text[e + 1] == '+' ? 2 : 1)));
    if (!written || *written < INT32_MIN || *written > INT32_MAX) return false;
    exponent = *written;
  }
  const auto is_significant = [](char c) { return c > '0'; };
  const auto* first = std::ranges::find_if(digits, is_significant);
  if (first == digits.end()) return out.put("#0;"), true;
  const auto* end = std::ranges::find_if(digits.rbegin(), digits.rend(), is_significant).base();
  const auto* point = std::ranges::find(digits, '.');

  out.put('#');
  if (negative) out.put('-');
  for (const char c : std::string_view(first, end)) {
    if (c != '.') out.put(c);
  }
  out.put('e');
  out.put_number(exponent + (point - end) + (point < end ? 1 : 0));
  out.put(';');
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
  [[gnu::flatten]] bool on_string(json::string_view text, std::size_t size, json::error_code& /*ec*/) {
    out_.put('"');
    out_.put_number(static_cast<std::int64_t>(size));
    out_.put(':');
    out_.put(whole(text));
    partial_.clear();
    return true;
  }

  bool on_key_part(json::string_view text, std::size_t /*size*/, json::error_code& /*ec*/) { return collect(text); }
  bool on_key(json::string_view text, std::size_t size, json::error_code& ec) {
    const auto start = out_.text().size();
    on_string(text, size, ec);
    members_.push_back({static_cast<std::uint32_t>(start), static_cast<std::uint32_t>(out_.text().size() - start)});
    return true;
  }

  bool on_object_begin(json::error_code& /*ec*/) { return put('{'); }
  [[gnu::flatten]] bool on_object_end(std::size_t count, json::error_code& /*ec*/) {
    if (count == 0) return put('}');
    const auto first = members_.end() - static_cast<std::ptrdiff_t>(count);
    const auto start = first->start;
    const auto written = out_.text();
    for (auto it = first; it != members_.end(); ++it) {
      it->size = (it + 1 == members_.end() ? static_cast<std::uint32_t>(written.size()) : (it + 1)->start) - it->start;
    }
    // Repeated names keep their order: parsers differ on which one wins.
    std::sort(first, members_.end(), [&](const Member& a, const Member& b) {
      const int order = written.substr(a.start, a.name_size).compare(written.substr(b.start, b.name_size));
      return order != 0 ? order < 0 : a.start < b.start;
    });
    const auto member_at = [&](std::size_t index) {
      const auto& member = first[static_cast<std::ptrdiff_t>(index)];
      return written.substr(member.start, member.size);
    };
    out_.cut_to(start);
    if (written.size() - start > max_copied_object) {
      put_digest(sha256(count, member_at));
    } else {
      sorted_.cut_to(0);
      for (std::size_t i = 0; i < count; ++i) sorted_.put(member_at(i));
      sorted_.text().size() > max_inline_object ? put_digest(sha256({sorted_.text()})) : out_.put(sorted_.text());
    }
    members_.erase(first, members_.end());
    return put('}');
  }

 private:
  struct Member {
    std::uint32_t start = 0;
    std::uint32_t name_size = 0;
    std::uint32_t size = 0;
  };

  void put_digest(const Sha256& digest) {
    out_.put('=');
    out_.put(bytes_of(digest));
  }

  bool put(char mark) {
    out_.put(mark);
    return true;
  }
  bool collect(std::string_view text) {
    partial_ += text;
    return true;
  }
  /// With the parts that came before it.
  std::string_view whole(std::string_view last) { return partial_.empty() ? last : partial_ += last; }

  bool number(std::string_view text, json::error_code& ec) {
    if (!put_decimal(out_, whole(text))) ec = json::error::exponent_overflow;
    partial_.clear();
    return !ec;
  }

  Tape out_;
  std::string partial_;
  std::string room_to_sort_;
  Tape sorted_{room_to_sort_};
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
