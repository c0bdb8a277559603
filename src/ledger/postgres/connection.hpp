#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "base/failure.hpp"
#include "ledger/postgres/dial.hpp"
#include "ledger/postgres/rows.hpp"
#include "ledger/postgres/values.hpp"

namespace semel::ledger::postgres {

struct Command {
  Command(const char* text, auto&&... parameters) : sql(text) {
    values.reserve(sizeof...(parameters));
    (values.emplace_back(std::forward<decltype(parameters)>(parameters)), ...);
  }

  const char* sql;
  std::vector<Value> values;
};

/// Every call blocks, and throws a Failure. Nothing is set for the session, and behind a pooler nothing is prepared.
class Connection {
 public:
  /// Someone else's. A statement runs as it would for them.
  explicit Connection(pg_conn* borrowed);
  /// Made when it is first needed, and again after a failure; `on_connect` runs each time. Outside a transaction,
  /// each call is one at READ COMMITTED that is flushed to the disk, whatever the database's defaults are.
  Connection(std::string url, Duration timeout, std::function<void(Connection&)> on_connect);

  pg_conn* get() const { return connection_.get(); }
  void connect();
  /// The error is that the server is down, starting, full, cut off or a standby. If it refuses this user or this
  /// version, that is thrown.
  Result<> connect_unless_down();

  Rows query(const char* sql, auto&&... values) {
    const Command command(sql, std::forward<decltype(values)>(values)...);
    return std::move(run({&command, 1}).front());
  }
  /// In one round trip, on a connection of our own.
  std::vector<Rows> run(std::span<const Command> commands);
  /// Any number of statements, with no limit on their time.
  void run_script(const std::string& sql);

  bool in_transaction() const;
  void begin();
  void commit();
  void rollback() noexcept;

 private:
  std::vector<Rows> exchange(std::span<const Command* const> commands);
  /// Returns whether it sent the statement to be prepared first.
  bool send(const Command& command);
  Rows receive();
  Rows next_result();
  void await_socket();
  void require(int succeeded) const;
  void check(const Rows& rows, bool commits);
  [[noreturn]] void lose(const std::string& cause, bool commits);

  OwnedConnection connection_;
  Canceller canceller_;
  std::string url_;
  Duration timeout_{};
  /// The first statement of each transaction that is one call.
  std::string preamble_;
  std::function<void(Connection&)> on_connect_;
  /// With this set, a lost connection is not made again, or the rest of a transaction would run without its start.
  bool began_ = false;
  /// These two tell why connecting failed: whether the server let us in, and whether the failure after that will pass.
  bool was_dialled_ = false;
  bool may_recover_ = false;
  bool was_writable_ = false;
  bool keeps_statements_ = false;
  /// The name of each.
  std::map<std::string, std::string> prepared_;
  std::int64_t statements_named_ = 0;
  std::optional<Failure> last_refusal_;
  Time refused_at_;
};

}  // namespace semel::ledger::postgres
