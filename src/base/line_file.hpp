#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "semel/clock.hpp"
#include "semel/result.hpp"

namespace semel::log {

/// Lines appended to a file by a thread of their own, so that a slow disk or reader never holds up a caller, not even
/// the one that destroys it. When the queue is full new lines are dropped, with a warning. Thread-safe.
class LineFile {
 public:
  class Queue;

  /// "stdout" names standard output, and "stderr" standard error.
  static Result<std::shared_ptr<LineFile>> open(const std::string& path);
  /// Before the program ends: gives the files that have been destroyed this long to write what they had queued.
  static void await_all_closed(Duration timeout);

  explicit LineFile(std::shared_ptr<Queue> queue) : queue_(std::move(queue)) {}
  ~LineFile();
  LineFile(const LineFile&) = delete;
  LineFile& operator=(const LineFile&) = delete;

  void write(std::string_view line);

 private:
  std::shared_ptr<Queue> queue_;
};

}  // namespace semel::log
