#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace semel {

struct StockLine {
  static constexpr std::int64_t max_quantity = 1'000'000'000'000'000;
  static constexpr std::size_t max_in_hold = 1'000;

  std::string sku;
  std::int64_t quantity = 0;

  bool operator==(const StockLine&) const = default;
};

enum class Hold : std::uint8_t {
  held,
  /// Nothing was held, and the id is still free.
  insufficient,
  /// The id was used for other lines.
  mismatch,
  confirmed,
  released,
  expired,
  not_found,
};

/// As the SQL functions spell it.
std::string_view name_of(Hold hold);

}  // namespace semel
