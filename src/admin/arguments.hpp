#pragma once

#include <boost/json/value.hpp>
#include <optional>
#include <string>
#include <vector>

namespace semel::admin {

/// A request's query and the members of its JSON body, as one. What is wrong throws a Failure that is
/// `invalid`.
class Arguments {
 public:
  Arguments(std::string_view query, std::string_view body);

  /// A misspelt filter must not widen a change to everything.
  void allow_only(std::initializer_list<std::string_view> names) const;

  /// Nor may a variable that was not set.
  void refuse_empty() const;

  /// An empty one is absent.
  std::optional<std::string> text(std::string_view name) const;
  std::optional<std::int64_t> integer(std::string_view name, std::int64_t least, std::int64_t most) const;
  bool flag(std::string_view name) const;
  std::vector<std::string> texts(std::string_view name) const;

 private:
  const boost::json::value* find(std::string_view name) const;

  boost::json::object values_;
};

}  // namespace semel::admin
