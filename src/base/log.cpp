#include "base/log.hpp"

#include <spdlog/logger.h>
#include <spdlog/pattern_formatter.h>
#include <spdlog/sinks/basic_file_sink.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <condition_variable>
#include <thread>
#include <utility>

#include "base/text.hpp"
#include "semel/clock.hpp"

namespace semel::log {
namespace {

constexpr std::size_t max_queued_bytes = std::size_t{8} << 20;
/// The lines of this time share one write and one wake-up.
constexpr Duration gathering_time = std::chrono::milliseconds{5};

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
  explicit QueuedFile(spdlog::sink_ptr sink) : logger_("lines", std::move(sink)) {
    logger_.set_formatter(std::make_unique<spdlog::pattern_formatter>("%v", spdlog::pattern_time_type::utc, ""));
    logger_.flush_on(spdlog::level::info);
    thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
  }

  void write(std::string_view line) override {
    const std::lock_guard lock(mutex_);
    if (queued_.size() >= max_queued_bytes) return (void)++dropped_;
    if (queued_.empty()) arrived_.notify_one();
    (queued_ += line) += '\n';
  }

 private:
  /// After a stop it still writes what is queued.
  void run(const std::stop_token& stop) {
    for (std::unique_lock lock(mutex_); arrived_.wait(lock, stop, [&] { return !queued_.empty(); }); lock.lock()) {
      const auto lines = std::exchange(queued_, {});
      const auto dropped = std::exchange(dropped_, 0);
      lock.unlock();
      logger_.log(spdlog::level::info, spdlog::string_view_t(lines));
      if (dropped > 0) warn(concat("a log file is not keeping up: ", dropped, " lines were dropped"));
      std::this_thread::sleep_for(gathering_time);
    }
  }

  spdlog::logger logger_;
  std::mutex mutex_;
  std::condition_variable_any arrived_;
  std::string queued_;
  std::size_t dropped_ = 0;
  std::jthread thread_;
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
