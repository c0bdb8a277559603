#pragma once

#include <atomic>
#include <cstdint>
#include <string_view>

namespace semel::log {

// One line each on standard error, made printable.
void info(std::string_view message);
void warn(std::string_view message);
void error(std::string_view message);

/// For trouble that every request could report: lets one line a second through. Thread-safe.
class Throttle {
 public:
  bool due();

 private:
  std::atomic<std::int64_t> last_second_{0};
};

}  // namespace semel::log
