#pragma once

#include <boost/json/basic_parser_impl.hpp>
#include <cstdint>
#include <limits>
#include <string_view>

namespace semel::rules {

/// A handler for Boost.JSON's streaming parser that ignores everything. A reader hides the calls that it needs.
struct JsonVisitor {
  using Code = boost::json::error_code;
  using Text = boost::json::string_view;

  static constexpr std::size_t max_object_size = std::numeric_limits<std::size_t>::max();
  static constexpr std::size_t max_array_size = max_object_size;
  static constexpr std::size_t max_key_size = max_object_size;
  static constexpr std::size_t max_string_size = max_object_size;

  static bool on_document_begin(Code& /*code*/) { return true; }
  static bool on_document_end(Code& /*code*/) { return true; }
  static bool on_comment_part(Text /*text*/, Code& /*code*/) { return true; }
  static bool on_comment(Text /*text*/, Code& /*code*/) { return true; }
  static bool on_null(Code& /*code*/) { return true; }
  static bool on_bool(bool /*value*/, Code& /*code*/) { return true; }
  static bool on_number_part(Text /*text*/, Code& /*code*/) { return true; }
  static bool on_uint64(std::uint64_t /*value*/, Text /*text*/, Code& /*code*/) { return true; }
  static bool on_double(double /*value*/, Text /*text*/, Code& /*code*/) { return true; }
  static bool on_string_part(Text /*text*/, std::size_t /*size*/, Code& /*code*/) { return true; }
  static bool on_string(Text /*text*/, std::size_t /*size*/, Code& /*code*/) { return true; }
};

/// Also knows the depth, and the names of the members that lead to a value.
class JsonPath : public JsonVisitor {
 public:
  bool on_document_begin(Code& /*code*/) { return depth_ = 0, true; }
  bool on_object_begin(Code& /*code*/) { return descend(); }
  bool on_array_begin(Code& /*code*/) { return descend(); }
  bool on_object_end(std::size_t /*count*/, Code& /*code*/) { return --depth_, true; }
  bool on_array_end(std::size_t /*count*/, Code& /*code*/) { return --depth_, true; }
  bool on_key_part(Text text, std::size_t size, Code& /*code*/) { return add_to_name(text, size); }
  bool on_key(Text text, std::size_t size, Code& /*code*/) { return add_to_name(text, size); }

 protected:
  /// 1 for a member of the document's own object.
  std::size_t depth() const { return depth_; }
  /// Empty inside an array. Past the first few levels, only the innermost is kept.
  std::string_view name(std::size_t level) const {
    const auto& kept = names_[std::min(level, names_.size() - 1)];
    return {kept.letters.data(), kept.size};
  }
  std::string_view name() const { return name(depth_); }

 private:
  struct Name {
    std::array<char, 31> letters{};
    std::uint8_t size = 0;
  };

  Name& innermost() { return names_[std::min(depth_, names_.size() - 1)]; }
  bool descend() { return ++depth_, innermost().size = 0, true; }

  /// `size` includes the earlier parts. A name that is too long is cut short, and then equals none that is looked for.
  bool add_to_name(std::string_view part, std::size_t size) {
    auto& [letters, kept] = innermost();
    const auto start = std::min(size - part.size(), letters.size());
    kept = static_cast<std::uint8_t>(start + part.copy(letters.data() + start, letters.size() - start));
    return true;
  }

  std::array<Name, 5> names_;
  std::size_t depth_ = 0;
};

}  // namespace semel::rules
