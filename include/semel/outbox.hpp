#pragma once

#include <optional>
#include <string>

#include "semel/clock.hpp"

namespace semel {

struct Message {
  std::string destination;
  /// Up to 32 MB. It arrives byte for byte.
  std::string payload;
  /// Messages with one key and destination are first accepted in the order of their commits.
  std::string ordering_key{};
  /// Up to 255 visible ASCII characters but `"`. Empty for a new one.
  std::string id{};
  std::optional<Time> deliver_at{};
};

}  // namespace semel
