#include "base/log.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/base_sink.h>

#include <cstdio>
#include <mutex>

#include "base/line_file.hpp"
#include "base/text.hpp"
#include "semel/clock.hpp"

namespace semel::log {
namespace {

class StandardError final : public spdlog::sinks::base_sink<std::mutex> {
 public:
  void use(std::shared_ptr<LineFile> file) {
    const std::lock_guard lock(mutex_);
    in_background_ = in_background_ || file != nullptr;
    file_ = std::move(file);
  }

 private:
  void sink_it_(const spdlog::details::log_msg& message) override {
    spdlog::memory_buf_t line;
    formatter_->format(message, line);
    if (file_) file_->write({line.data(), line.size() - 1});
    if (!in_background_) (void)std::fwrite(line.data(), 1, line.size(), stderr);
  }
  void flush_() override {}

  std::shared_ptr<LineFile> file_;
  /// Stays set, since a reader that had stalled would then keep the program from ending.
  bool in_background_ = false;
};

spdlog::logger& standard_error() {
  // Never destroyed, since a thread whose file has stalled can outlive main.
  static auto* const logger = [] {
    auto* made = new spdlog::logger("semel", std::make_shared<StandardError>());
    made->set_pattern("%Y-%m-%dT%H:%M:%S.%eZ %l %v", spdlog::pattern_time_type::utc);
    return made;
  }();
  return *logger;
}

StandardError& its_sink() { return static_cast<StandardError&>(*standard_error().sinks().front()); }

void write_line(spdlog::level::level_enum level, std::string_view message) {
  standard_error().log(level, spdlog::string_view_t(printable(message)));
}

}  // namespace

void info(std::string_view message) { write_line(spdlog::level::info, message); }
void warn(std::string_view message) { write_line(spdlog::level::warn, message); }
void error(std::string_view message) { write_line(spdlog::level::err, message); }

void silence() { standard_error().set_level(spdlog::level::off); }

void write_in_background() {
  if (auto file = LineFile::open("stderr")) its_sink().use(std::move(*file));
}

void stop_writing_in_background() { its_sink().use(nullptr); }

bool Throttle::due() {
  const auto second = std::chrono::floor<std::chrono::seconds>(steady_clock().now()).time_since_epoch().count();
  if (last_second_.load(std::memory_order_relaxed) != second && last_second_.exchange(second) != second) lines_ = 0;
  if (lines_.load(std::memory_order_relaxed) >= most_) return false;
  return lines_++ < most_;
}

}  // namespace semel::log
