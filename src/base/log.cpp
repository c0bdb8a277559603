#include "base/log.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include "base/text.hpp"
#include "semel/clock.hpp"

namespace semel::log {
namespace {

spdlog::logger& standard_error() {
  // Never destroyed, since a thread whose file has stalled can outlive main.
  static auto* const logger = [] {
    auto* made = new spdlog::logger("semel", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    made->set_pattern("%Y-%m-%dT%H:%M:%S.%eZ %l %v", spdlog::pattern_time_type::utc);
    return made;
  }();
  return *logger;
}

void write_line(spdlog::level::level_enum level, std::string_view message) {
  standard_error().log(level, spdlog::string_view_t(printable(message)));
}

}  // namespace

void info(std::string_view message) { write_line(spdlog::level::info, message); }
void warn(std::string_view message) { write_line(spdlog::level::warn, message); }
void error(std::string_view message) { write_line(spdlog::level::err, message); }

bool Throttle::due() {
  const auto second = std::chrono::floor<std::chrono::seconds>(steady_clock().now()).time_since_epoch().count();
  return last_second_.load(std::memory_order_relaxed) != second && last_second_.exchange(second) != second;
}

}  // namespace semel::log
