#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "config/load.hpp"

namespace toml::inline v3 {
class node;
}  // namespace toml::inline v3

#include "base/failure.hpp"

namespace semel::config {

using Names = std::vector<std::string_view>;

/// A setting that knows where it was written. Each reading throws a Failure, with file and line, if the setting is
/// wrong.
class Value {
 public:
  Value(const toml::node* node, std::string name) : node_(node), name_(std::move(name)) {}

  explicit operator bool() const { return node_ != nullptr; }
  bool is_table() const;

  /// A member of a table; absent if it, or the table, is.
  Value operator[](std::string_view key) const;
  /// Fails on any other member.
  void allow_only(const Names& names) const;
  std::vector<std::pair<std::string, Value>> members() const;
  /// A lone value counts as a list of one.
  std::vector<Value> list() const;

  /// With each ${NAME} filled in from the environment.
  std::string text() const;
  std::string nonempty_text() const;
  bool uses_environment() const;
  bool flag() const;
  std::int64_t integer(std::int64_t least, std::int64_t most) const;
  Duration duration(Duration least = std::chrono::milliseconds{1}) const;
  std::size_t size(std::int64_t least, std::int64_t most) const;
  /// The index of the name that it spells, in any case.
  std::size_t choice(const Names& names) const;
  std::string header_name() const;
  std::vector<Network> networks() const;
  Url url() const;
  /// A relative path in a file starts at the file's folder.
  std::string path() const { return beside_file(nonempty_text()); }
  std::string beside_file(const std::string& path) const;

  template <class T>
  T checked(Result<T> result) const {
    if (!result) fail(result.error().message);
    return std::move(*result);
  }

  std::string located(std::string_view message) const;
  [[noreturn]] void fail(std::string_view message) const { throw Failure(located(message)); }

 private:
  const toml::node* node_;
  std::string name_;
};

/// "; did you mean ...?", or the choices if none is near.
std::string suggest(std::string_view wrong, const Names& names);

}  // namespace semel::config
