#pragma once

#include <functional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace semel::rules {

/// Names of headers or cookies, in which `*` stands for any text. Case does not count.
class NamePatterns {
 public:
  NamePatterns() = default;
  /// From patterns with white space between them.
  explicit NamePatterns(std::string_view patterns);

  void add(std::string_view pattern);
  bool matches(std::string_view name) const;

 private:
  /// By length first, which settles most comparisons.
  struct Order {
    using is_transparent = void;
    bool operator()(std::string_view a, std::string_view b) const;
  };

  std::set<std::string, Order> whole_names_;
  /// The pieces between the stars of each pattern.
  std::vector<std::vector<std::string>> wildcards_;
};

}  // namespace semel::rules
