#pragma once

#include <boost/container/small_vector.hpp>
#include <boost/container/vector.hpp>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/text.hpp"

namespace semel::http {

struct Header {
  std::string_view name;
  std::string_view value;
};

/// A message's headers, in their order. Names are compared without regard to case. The views that it gives are good
/// until it is changed.
class Headers {
  struct Entry {
    std::uint32_t name_at;
    std::uint32_t name_size;
    std::uint32_t value_at;
    std::uint32_t value_size;
  };

  Header header_at(const Entry& entry) const {
    return {{text_.data() + entry.name_at, entry.name_size}, {text_.data() + entry.value_at, entry.value_size}};
  }

 public:
  class Iterator {
   public:
    using value_type = Header;
    using difference_type = std::ptrdiff_t;

    Iterator() = default;
    Iterator(const Headers& headers, std::size_t index) : headers_(&headers), index_(index) {}

    Header operator*() const { return (*headers_)[index_]; }
    Iterator& operator++() {
      ++index_;
      return *this;
    }
    Iterator operator++(int) { return {*headers_, index_++}; }  // NOLINT(cert-dcl21-cpp)
    bool operator==(const Iterator&) const = default;

   private:
    const Headers* headers_ = nullptr;
    std::size_t index_ = 0;
  };

  struct Found {
    /// That of the first header with the name, or empty if there is none.
    std::string_view value;
    int count = 0;
  };

  Headers() = default;
  Headers(std::initializer_list<Header> headers);

  Iterator begin() const { return {*this, 0}; }
  Iterator end() const { return {*this, entries_.size()}; }
  std::size_t size() const { return entries_.size(); }
  Header operator[](std::size_t index) const { return header_at(entries_[index]); }

  Found find(std::string_view name) const;
  std::string_view get(std::string_view name) const { return find(name).value; }
  bool has(std::string_view name) const { return find(name).count > 0; }

  /// The value is made of strings and integers, none of which may be a view into these headers.
  [[gnu::always_inline]] void add(std::string_view name, const auto&... value) {
    const auto name_at = static_cast<std::uint32_t>(text_.size());
    const auto name_size = static_cast<std::uint32_t>(name.size());
    append_text(detail::piece(name), detail::piece(value)...);
    const auto value_at = name_at + name_size;
    entries_.push_back({name_at, name_size, value_at, static_cast<std::uint32_t>(text_.size()) - value_at});
  }
  /// Makes the value of the header that was just added longer.
  [[gnu::always_inline]] void append_to_last(const auto&... more) {
    append_text(detail::piece(more)...);
    entries_.back().value_size = static_cast<std::uint32_t>(text_.size()) - entries_.back().value_at;
  }
  void add_all(const Headers& others);

  /// A copy without the headers for whose names `leaves_out` is true.
  Headers without(const auto& leaves_out) const {
    Headers kept;
    kept.start_with({text_.data(), text_.size()});
    for (const auto& entry : entries_) {
      if (!leaves_out(header_at(entry).name)) kept.entries_.push_back(entry);
    }
    return kept;
  }
  void remove_if(const auto& has_name) {
    const auto goes = [&](const Entry& entry) { return has_name(header_at(entry).name); };
    entries_.erase(std::remove_if(entries_.begin(), entries_.end(), goes), entries_.end());
  }
  void remove(std::string_view name);

  // For a parser, which saves copying each header by itself.

  /// Starts afresh with a copy of a whole head, and gives that copy.
  std::string_view start_with(std::string_view text);
  /// Both views are into that copy.
  void add_parsed(std::string_view name, std::string_view value) {
    const auto offset = [&](std::string_view part) { return static_cast<std::uint32_t>(part.data() - text_.data()); };
    entries_.push_back({offset(name), static_cast<std::uint32_t>(name.size()), offset(value),
                        static_cast<std::uint32_t>(value.size())});
  }

 private:
  /// What the gateway usually adds to a head.
  static constexpr std::size_t spare_bytes = 384;

  [[gnu::always_inline]] void append_text(const auto&... pieces) {
    const auto start = text_.size();
    const auto size = start + (0 + ... + pieces.size());
    if (size > text_.capacity()) grow_to(size);
    text_.resize(size, boost::container::default_init);
    [[maybe_unused]] char* end = text_.data() + start;
    ((end = std::copy_n(pieces.data(), pieces.size(), end)), ...);
  }
  void grow_to(std::size_t size);

  /// Unlike a string, it can grow without being cleared first.
  boost::container::vector<char> text_;
  boost::container::small_vector<Entry, 16> entries_;
};

/// How many bytes at the start of the text can be part of a header's name.
std::size_t token_size(std::string_view text);

/// Whether these can stand in a head without changing its structure.
bool is_header_name(std::string_view text);
bool is_header_value(std::string_view text);

/// Whether the code that writes a message decides this header, so that no setting may.
bool is_framing_header(std::string_view name);

}  // namespace semel::http
