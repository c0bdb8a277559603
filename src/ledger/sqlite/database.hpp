#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "base/failure.hpp"
#include "rules/clock_watch.hpp"

struct sqlite3;
struct sqlite3_stmt;

namespace semel::ledger::sqlite {

struct Blob {
  std::string_view bytes;
};

/// One run of a statement. Values that were bound have to outlive it.
class Rows {
 public:
  explicit Rows(sqlite3_stmt* statement) : statement_(statement) {}
  ~Rows();
  Rows(const Rows&) = delete;
  Rows& operator=(const Rows&) = delete;

  bool next();
  bool is_null(int column) const;
  std::int64_t integer(int column) const;
  Time time(int column) const { return Time{Duration{integer(column)}}; }
  /// Of text or a blob; good until `next`.
  std::string_view bytes(int column) const;

 private:
  sqlite3_stmt* statement_;
};

class Statement {
 public:
  Statement(sqlite3* connection, std::string_view sql);

  /// Binds ?1, ?2 and so on.
  Rows query(const auto&... values) {
    [[maybe_unused]] int index = 0;  // NOLINT(misc-const-correctness): not so with no values.
    (bind(++index, values), ...);
    return Rows(statement_.get());
  }

  /// The first column of the first row, if there is one and it is not NULL.
  std::optional<std::int64_t> integer(const auto&... values) {
    auto rows = query(values...);
    return rows.next() && !rows.is_null(0) ? std::optional(rows.integer(0)) : std::nullopt;
  }

  /// Returns how many rows it changed.
  std::int64_t execute(const auto&... values) {
    query(values...).next();
    return changes();
  }

 private:
  void bind(int index, std::int64_t value);
  void bind(int index, std::string_view text);
  void bind(int index, const std::string& text) { bind(index, std::string_view(text)); }
  void bind(int index, Blob blob);
  void bind(int index, Duration duration) { bind(index, duration.count()); }
  void bind(int index, Time time) { bind(index, time.time_since_epoch()); }
  void bind_null(int index);
  template <class T>
  void bind(int index, const std::optional<T>& value) {
    if (value) {
      bind(index, *value);
    } else {
      bind_null(index);
    }
  }
  std::int64_t changes() const;

  std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> statement_;
};

/// Runs statements that take no values.
void execute(sqlite3* connection, const char* sql);

/// A connection to a ledger's file.
class Database {
 public:
  enum class Missing : std::uint8_t { create, fail };

  /// Records are timed by the first. The second shows when the first has been stepped.
  struct Clocks {
    const Clock& wall = wall_clock();
    const Clock& steady = steady_clock();
  };

  /// Opened so that a commit survives a power failure.
  Database(const std::string& path, Missing missing, const Clocks& clocks);
  /// On someone else's connection.
  Database(sqlite3* connection, const Clocks& clocks);
  ~Database();
  Database(const Database&) = delete;
  Database& operator=(const Database&) = delete;

  sqlite3* connection() const { return connection_.get(); }
  Time now() const { return clocks_.wall.now(); }

  /// The three are equal unless the system's clock has been stepped; see rules::ClockWatch.
  struct Times {
    Time now;
    /// What has expired is judged by this.
    Time early;
    /// A new record's life starts at this.
    Time late;
  };
  Times times();
  rules::ClockWatch& clock_watch() { return clock_watch_; }

  /// Prepared once for each literal.
  Statement& operator[](const char* sql);

  /// The first call that changes the file.
  void use_write_ahead_log();

  bool in_transaction() const;
  /// False if another connection holds the write lock for all of `timeout`.
  bool try_begin(Duration timeout);
  void begin();
  void rollback() const noexcept;

  /// How long `begin` waits for the write lock.
  static constexpr Duration usual_lock_timeout = std::chrono::seconds{2};
  void set_lock_timeout(Duration timeout) { lock_timeout_ = timeout; }
  /// Keeps the write-ahead log smaller than usual, for a small volume.
  void limit_log(std::int64_t bytes);

  /// Runs `work` in a write transaction, or in a savepoint of the open one, and undoes it if it or the commit throws.
  void transact(const std::function<void()>& work);
  template <class Work>
  auto atomically(const Work& work) {
    decltype(work()) result{};
    transact([&] { result = work(); });
    return result;
  }

 private:
  static constexpr int max_checkpoint_pages = 4'000;

  using Connection = std::unique_ptr<sqlite3, int (*)(sqlite3*)>;

  static Connection connect(const std::string& path);
  void checkpoint();

  Connection connection_;
  Connection write_blocker_;
  Clocks clocks_;
  std::unordered_map<const char*, Statement> statements_;
  rules::ClockWatch clock_watch_;
  Duration lock_timeout_ = usual_lock_timeout;
  int checkpoint_pages_ = max_checkpoint_pages;
  int usual_checkpoint_pages_ = 0;
  int log_pages_tried_ = 0;
};

}  // namespace semel::ledger::sqlite
