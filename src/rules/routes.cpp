#include "rules/routes.hpp"

#include <algorithm>
#include <cctype>

#include "base/text.hpp"

namespace semel::rules {
namespace {

using Kind = RoutePattern::Kind;

/// As a strict server reads a path: split first, then decoded.
Segments read_literally(std::string_view path) {
  Segments segments;
  while (!path.empty()) {
    if (const auto segment = cut(path, '/'); !segment.empty()) segments.push_back(percent_decoded(segment));
  }
  return segments;
}

/// As a lenient server reads it: decoded first, `\` as `/`, `;parameters` dropped, and dots resolved.
Segments read_leniently(std::string_view path, EncodedSlashes slashes, bool* climbed = nullptr) {
  Segments pieces;
  for (auto& decoded : read_literally(path)) {
    if (slashes == EncodedSlashes::refuse) std::ranges::replace(decoded, '/', '\\');
    for (std::string_view rest = decoded; !rest.empty();) pieces.emplace_back(cut(rest, '\\'));
  }
  Segments segments;
  for (std::string_view whole : pieces) {
    const auto segment = cut(whole, ';');
    if (segment != "..") {
      if (!segment.empty() && segment != ".") segments.emplace_back(segment);
    } else if (!segments.empty()) {
      segments.pop_back();
    } else if (climbed != nullptr) {
      *climbed = true;
    }
  }
  return segments;
}

bool reads_one_way(std::string_view path) {
  return std::ranges::none_of(path, [](char c) { return c == '%' || c == '\\' || c == ';'; }) &&
         path.find("/.") == std::string_view::npos;
}

std::optional<std::size_t> for_method(const auto& routes, std::string_view method) {
  // Servers answer HEAD with their GET handler.
  for (const std::string_view wanted : {method, iequals(method, "HEAD") ? "GET" : method, {}}) {
    for (const auto& [name, route] : routes) {
      if (iequals(name, wanted)) return route;
    }
  }
  return std::nullopt;
}

std::optional<RoutePattern::Segment> parse_segment(std::string_view text) {
  const bool braced = text.starts_with('{') && text.ends_with('}');
  if (!braced) {
    const bool foreign = text.find_first_of("{}*?# ") != std::string_view::npos || text.starts_with(':');
    if (foreign || text == "." || text == "..") return std::nullopt;
    return RoutePattern::Segment{Kind::literal, lowered(percent_decoded(text))};
  }
  auto name = text.substr(1, text.size() - 2);
  const bool rest = name.ends_with("...");
  if (rest) name.remove_suffix(3);
  const auto plain = [](char c) { return is_alphanumeric(c) || c == '_' || c == '-'; };
  if (name.empty() || !std::ranges::all_of(name, plain)) return std::nullopt;
  return RoutePattern::Segment{rest ? Kind::rest : Kind::parameter, std::string(name)};
}

}  // namespace

Result<RoutePattern> RoutePattern::parse(std::string_view text) {
  const Error wrong{concat("\"", printable(text),
                           R"(" is not a route; write "[METHOD ]/path", where a whole segment may be {name}, )"
                           "and the last one {rest...}")};
  RoutePattern pattern;
  auto path = trim(text);
  if (!path.starts_with('/')) {
    for (const char c : cut(path, ' ')) {
      if (!is_alphanumeric(c) && c != '-') return wrong;
      pattern.method += static_cast<char>(std::toupper(c));
    }
    path = trim(path);
  }
  if (!path.starts_with('/')) return wrong;
  while (!path.empty()) {
    const auto written = cut(path, '/');
    if (written.empty()) continue;
    auto segment = parse_segment(written);
    if (!segment || (!pattern.segments.empty() && pattern.segments.back().kind == Kind::rest)) return wrong;
    pattern.segments.push_back(std::move(*segment));
  }
  return pattern;
}

std::string RoutePattern::shape() const {
  auto out = method + " ";
  for (const auto& [kind, text] : segments) {
    if (kind == Kind::literal) {
      append(out, "/", text);
    } else {
      out += kind == Kind::rest ? "/{...}" : "/{}";
    }
  }
  return out;
}

void Router::add(const RoutePattern& pattern) {
  std::size_t at = 0;
  for (const auto& [kind, text] : pattern.segments) {
    auto& node = nodes_[at];
    if (kind == Kind::rest) {
      node.rest.emplace_back(pattern.method, routes_++);
      return;
    }
    if (kind == Kind::literal) {
      at = node.literals.try_emplace(text, nodes_.size()).first->second;
    } else {
      at = node.parameter.value_or(nodes_.size());
      node.parameter = at;
    }
    if (at == nodes_.size()) nodes_.emplace_back();
  }
  nodes_[at].ending.emplace_back(pattern.method, routes_++);
}

std::optional<std::size_t> Router::find(const Node& node, std::string_view method,
                                        std::span<const std::string> path) const {
  std::optional<std::size_t> found;
  if (path.empty()) {
    found = for_method(node.ending, method);
  } else {
    const auto literal = node.literals.find(lowered(path.front()));
    if (literal != node.literals.end()) found = find(nodes_[literal->second], method, path.subspan(1));
    if (!found && node.parameter) found = find(nodes_[*node.parameter], method, path.subspan(1));
  }
  return found ? found : for_method(node.rest, method);
}

RouteMatch Router::match(std::string_view method, std::string_view path, EncodedSlashes slashes) const {
  if (routes_ == 0) return {};
  RouteMatch literal{.segments = read_literally(path)};
  literal.route = find(nodes_.front(), method, literal.segments);
  if (reads_one_way(path)) return literal;

  RouteMatch lenient{.segments = read_leniently(path, slashes)};
  lenient.route = find(nodes_.front(), method, lenient.segments);
  auto& chosen = lenient.route ? lenient : literal;
  chosen.uncertain = lenient.route != literal.route;
  chosen.ambiguous = chosen.uncertain && lenient.route && literal.route;
  return std::move(chosen);
}

std::optional<std::string> route_parameter(const RoutePattern& pattern, const Segments& path, std::string_view name) {
  for (std::size_t i = 0; i < pattern.segments.size(); ++i) {
    const auto& [kind, text] = pattern.segments[i];
    if (kind == Kind::literal || text != name) continue;
    if (kind == Kind::parameter) return path[i];
    std::string rest;
    for (const auto& segment : std::span(path).subspan(i)) append(rest, "/", segment);
    return rest;
  }
  return std::nullopt;
}

std::string_view without_segments(std::string_view path, std::size_t count) {
  for (; count > 0; --count) {
    path.remove_prefix(std::min(path.size(), path.find('/', path.find_first_not_of('/'))));
  }
  return path;
}

bool climbs_out(std::string_view path, EncodedSlashes slashes) {
  bool climbed = false;
  if (!reads_one_way(path)) read_leniently(path, slashes, &climbed);
  return climbed;
}

}  // namespace semel::rules
