#include "rules/name_patterns.hpp"

#include <span>
#include <sstream>

#include "base/text.hpp"

namespace semel::rules {
namespace {

bool fits_pieces(std::string_view name, std::span<const std::string> pieces) {
  if (!name.starts_with(pieces.front())) return false;
  name.remove_prefix(pieces.front().size());
  for (const auto& piece : pieces.subspan(1, pieces.size() - 2)) {
    const auto at = name.find(piece);
    if (at == std::string_view::npos) return false;
    name.remove_prefix(at + piece.size());
  }
  return name.ends_with(pieces.back());
}

}  // namespace

bool NamePatterns::Order::operator()(std::string_view a, std::string_view b) const {
  return a.size() != b.size() ? a.size() < b.size() : a < b;
}

NamePatterns::NamePatterns(std::string_view patterns) {
  std::istringstream words{std::string(patterns)};
  for (std::string word; words >> word;) add(word);
}

void NamePatterns::add(std::string_view pattern) {
  const auto stars = std::ranges::count(pattern, '*');
  if (stars == 0) {
    whole_names_.insert(lowered(pattern));
    return;
  }
  auto& pieces = wildcards_.emplace_back(stars + 1);
  for (auto& piece : pieces) piece = lowered(cut(pattern, '*'));
}

bool NamePatterns::matches(std::string_view name) const {
  if (whole_names_.empty() && wildcards_.empty()) return false;
  const auto folded = lowered(name);
  return whole_names_.contains(folded) ||
         std::ranges::any_of(wildcards_, [&](const auto& pieces) { return fits_pieces(folded, pieces); });
}

}  // namespace semel::rules
