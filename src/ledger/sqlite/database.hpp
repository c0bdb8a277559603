#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

#include "semel/clock.hpp"

struct sqlite3;
struct sqlite3_stmt;

namespace semel::ledger::sqlite {

/// Thrown inside this folder, and turned into an Error at its edge.
class Failure : public std::runtime_error {
 public:
  explicit Failure(const std::string& message, bool busy = false) : std::runtime_error(message), busy_(busy) {}
  /// Another connection held the lock for too long.
  bool busy() const { return busy_; }

 private:
  bool busy_;
};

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
    value ? bind(index, *value) : bind_null(index);
  }
  std::int64_t changes() const;

  std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> statement_;
};

/// Runs statements that take no values.
void execute(sqlite3* connection, const char* sql);

/// A ledger file, opened so that a commit survives a power failure.
class Database {
 public:
  enum class Missing : std::uint8_t { create, fail };

  Database(const std::string& path, Missing missing);

  sqlite3* connection() const { return connection_.get(); }

  /// The first call that changes the file.
  void use_write_ahead_log();

  /// Runs `work` in a write transaction, and rolls back if it or the commit throws.
  void transact(const std::function<void()>& work);

 private:
  using Connection = std::unique_ptr<sqlite3, int (*)(sqlite3*)>;

  static Connection connect(const std::string& path);
  void checkpoint();

  Connection connection_;
  Connection write_blocker_;
  Statement begin_;
  Statement commit_;
  int log_pages_ = 0;
};

}  // namespace semel::ledger::sqlite
