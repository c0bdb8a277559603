#include "base/log.hpp"

#include <spdlog/async.h>
#include <spdlog/sinks/basic_file_sink.h>
#include <spdlog/sinks/stdout_sinks.h>

#include "base/text.hpp"
#include "semel/clock.hpp"

namespace semel::log {
namespace {

constexpr std::size_t max_queued_lines = 16'384;

spdlog::logger& standard_error() {
  static spdlog::logger logger = [] {
    spdlog::logger made("semel", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    made.set_pattern("%Y-%m-%dT%H:%M:%S.%eZ %l %v", spdlog::pattern_time_type::utc);
    return made;
  }();
  return logger;
}

void write_line(spdlog::level::level_enum level, std::string_view message) {
  standard_error().log(level, spdlog::string_view_t(printable(message)));
}

class QueuedFile final : public LineFile {
 public:
  explicit QueuedFile(spdlog::sink_ptr sink)
      : logger_(std::make_shared<spdlog::async_logger>("lines", std::move(sink), queue_,
                                                       spdlog::async_overflow_policy::overrun_oldest)) {
    logger_->set_pattern("%v");
    logger_->flush_on(spdlog::level::info);
  }

  // Waits for the queue's thread before the file closes.
  ~QueuedFile() override { queue_.reset(); }

  void write(std::string_view line) override {
    logger_->log(spdlog::level::info, spdlog::string_view_t(line));
    if (!check_.due()) return;
    const auto dropped = queue_->overrun_counter();
    const auto before = reported_.exchange(dropped);
    if (dropped > before) warn(concat("a log file is not keeping up: ", dropped - before, " lines were dropped"));
  }

 private:
  std::shared_ptr<spdlog::details::thread_pool> queue_ =
      std::make_shared<spdlog::details::thread_pool>(max_queued_lines, 1);
  std::shared_ptr<spdlog::async_logger> logger_;
  Throttle check_;
  std::atomic<std::size_t> reported_{0};
};

}  // namespace

void info(std::string_view message) { write_line(spdlog::level::info, message); }
void warn(std::string_view message) { write_line(spdlog::level::warn, message); }
void error(std::string_view message) { write_line(spdlog::level::err, message); }

bool Throttle::due() {
  const auto second = std::chrono::floor<std::chrono::seconds>(steady_clock().now()).time_since_epoch().count();
  return last_second_.load(std::memory_order_relaxed) != second && last_second_.exchange(second) != second;
}

Result<std::shared_ptr<LineFile>> LineFile::open(const std::string& path) {
  try {
    spdlog::sink_ptr sink;
    if (path == "stdout") {
      sink = std::make_shared<spdlog::sinks::stdout_sink_mt>();
    } else {
      sink = std::make_shared<spdlog::sinks::basic_file_sink_mt>(path);
    }
    return std::shared_ptr<LineFile>(std::make_shared<QueuedFile>(std::move(sink)));
  } catch (const spdlog::spdlog_ex& failure) {
    return Error{failure.what()};
  }
}

}  // namespace semel::log
