#include "base/line_file.hpp"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <climits>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <utility>

#include "base/file.hpp"
#include "base/log.hpp"
#include "base/metrics.hpp"
#include "base/text.hpp"

namespace semel::log {
namespace {

constexpr std::size_t max_queued_bytes = std::size_t{8} << 20;
/// The lines of this time share one wake-up.
constexpr Duration gathering_time = std::chrono::milliseconds{5};

std::atomic<int> open_files{0};

constexpr metrics::Family dropped_lines{"semel_log_lines_dropped_total", metrics::Kind::counter,
                                        "Lines that a log could not take."};

/// As many lines as a pipe takes in one piece, so that another process's never come between. A longer one goes alone.
std::string_view first_lines(std::string_view lines) {
  const auto end = lines.rfind('\n', PIPE_BUF - 1);
  return lines.substr(0, (end != std::string_view::npos ? end : lines.find('\n')) + 1);
}

}  // namespace

class LineFile::Queue {
 public:
  Queue(int descriptor, bool is_own_log)
      : descriptor_(descriptor),
        is_own_log_(is_own_log),
        lost_(series(dropped_lines, {{"log", is_own_log ? "stderr" : "access"}})) {
    ++open_files;
  }
  ~Queue() {
    ::close(descriptor_);
    --open_files;
  }
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;

  void push(std::string_view line) {
    const std::lock_guard lock(mutex_);
    if (queued_.size() >= max_queued_bytes) {
      ++dropped_;
      lost_.add();
      return;
    }
    if (queued_.empty()) changed_.notify_one();
    (queued_ += line) += '\n';
  }

  void close() {
    const std::lock_guard lock(mutex_);
    closed_ = true;
    changed_.notify_one();
  }

  /// Until it is closed and empty.
  void run() {
    for (auto lines = take(); !lines.empty(); lines = take()) {
      // The log's own warning needs the room that has just been made.
      report_dropped();
      write_out(lines);
      std::this_thread::sleep_for(gathering_time);
    }
  }

 private:
  std::string take() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return closed_ || !queued_.empty(); });
    return std::exchange(queued_, {});
  }

  void report_dropped() {
    if (dropped_ > 0 && (is_own_log_ || throttle_.due())) {
      warn(concat("a log file is not keeping up: ", dropped_.exchange(0), " lines were dropped"));
    }
  }

  void write_out(std::string_view lines) {
    while (!lines.empty()) {
      if (!is_own_log_) report_dropped();
      if (pollfd ready{descriptor_, POLLOUT, 0}; poll(&ready, 1, 1'000) == 0) continue;
      const auto piece = first_lines(lines);
      const auto written = ::write(descriptor_, piece.data(), piece.size());
      if (written < 0 && errno != EAGAIN && errno != EINTR) {
        const auto cause = system_error_text();
        lost_.add(std::ranges::count(lines, '\n'));
        if (!is_own_log_ && throttle_.due()) warn("a log file cannot be written: " + cause);
        return;
      }
      lines.remove_prefix(std::max<ssize_t>(written, 0));
    }
  }

  int descriptor_;
  bool is_own_log_;
  metrics::Series& lost_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::string queued_;
  bool closed_ = false;
  std::atomic<std::size_t> dropped_{0};
  Throttle throttle_;
};

Result<std::shared_ptr<LineFile>> LineFile::open(const std::string& path) {
  const bool is_own_log = path == "stderr";
  const int descriptor = is_own_log || path == "stdout"
                             ? fcntl(is_own_log ? STDERR_FILENO : STDOUT_FILENO, F_DUPFD_CLOEXEC, 0)
                             : ::open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
  if (descriptor < 0) return Error{concat("cannot open ", path, ": ", system_error_text())};
  const auto queue = std::make_shared<Queue>(descriptor, is_own_log);
  try {
    std::thread(&Queue::run, queue).detach();
  } catch (const std::system_error& failure) {
    return Error{concat("cannot start a thread: ", failure.what())};
  }
  return std::make_shared<LineFile>(queue);
}

void LineFile::await_all_closed(Duration timeout) {
  for (const Time deadline = steady_clock().now() + timeout; open_files > 0 && steady_clock().now() < deadline;) {
    std::this_thread::sleep_for(std::chrono::milliseconds{1});
  }
}

LineFile::~LineFile() { queue_->close(); }

void LineFile::write(std::string_view line) { queue_->push(line); }

}  // namespace semel::log
