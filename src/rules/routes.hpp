#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "semel/result.hpp"

namespace semel::rules {

/// "[METHOD ]path", where a segment may be {name} and the last {name...}.
struct RoutePattern {
  enum class Kind : std::uint8_t { literal, parameter, rest };
  struct Segment {
    Kind kind;
    /// A literal in lower case, or a parameter's name.
    std::string text;
  };

  /// In upper case; empty for any.
  std::string method;
  std::vector<Segment> segments;

  static Result<RoutePattern> parse(std::string_view text);

  /// Equal for patterns that match the same requests.
  std::string shape() const;
};

using Segments = std::vector<std::string>;

struct RouteMatch {
  /// In the order added.
  std::optional<std::size_t> route;
  /// The decoded segments that matched it.
  Segments segments;
  /// Servers read this path in two ways, and only one of them leads to `route`.
  bool uncertain = false;
  /// The two readings lead to two routes.
  bool ambiguous = false;
};

/// How the upstream reads %2F.
enum class EncodedSlashes : std::uint8_t {
  /// It is not known, so a path that depends on it is refused.
  refuse,
  /// As a part of its segment.
  literal,
};

/// Finds the most specific route: from the left, a literal beats {name}, which beats {rest...}; then a method beats
/// none.
class Router {
 public:
  void add(const RoutePattern& pattern);
  RouteMatch match(std::string_view method, std::string_view path,
                   EncodedSlashes slashes = EncodedSlashes::refuse) const;

 private:
  using ByMethod = std::vector<std::pair<std::string, std::size_t>>;
  struct Node {
    std::map<std::string, std::size_t> literals;
    std::optional<std::size_t> parameter;
    ByMethod ending;
    ByMethod rest;
  };

  std::optional<std::size_t> find(const Node& node, std::string_view method, std::span<const std::string> path) const;

  std::vector<Node> nodes_{1};
  std::size_t routes_ = 0;
};

/// The value of {name} in a path that matched the pattern.
std::optional<std::string> route_parameter(const RoutePattern& pattern, const Segments& path, std::string_view name);

/// The path, as it was written, after its first `count` segments.
std::string_view without_segments(std::string_view path, std::size_t count);

/// Whether some server would follow this path's `..` above its root.
bool climbs_out(std::string_view path, EncodedSlashes slashes = EncodedSlashes::refuse);

}  // namespace semel::rules
