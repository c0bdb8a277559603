#pragma once

#include <atomic>
#include <cstdint>
#include <string_view>

namespace semel::log {

// One line each on standard error, made printable.
void info(std::string_view message);
void warn(std::string_view message);
void error(std::string_view message);

/// From now on, no line is written.
void silence();

/// From now on a thread writes the lines, so that a reader that has stalled holds up nobody. Call it before other
/// threads start. See LineFile, also for the end of the program.
void write_in_background();
void stop_writing_in_background();

/// For trouble that every request could report: lets a few lines a second through. Thread-safe.
class Throttle {
 public:
  explicit Throttle(int lines_a_second = 1) : most_(lines_a_second) {}

  bool due();

 private:
  int most_;
  std::atomic<int> lines_{0};
  std::atomic<std::int64_t> last_second_{0};
};

}  // namespace semel::log
