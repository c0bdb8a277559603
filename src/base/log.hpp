#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "semel/result.hpp"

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

/// Lines appended to a file by a thread of their own, so that a slow disk or reader never holds up the caller.
/// When the queue is full new lines are dropped, with a warning. Thread-safe.
class LineFile {
 public:
  /// "stdout" names standard output.
  static Result<std::shared_ptr<LineFile>> open(const std::string& path);
  virtual ~LineFile() = default;
  virtual void write(std::string_view line) = 0;
};

}  // namespace semel::log
