#include "ledger/postgres/connection.hpp"

#include <libpq-fe.h>
#include <poll.h>

#include <array>

#include "base/text.hpp"
#include "base/units.hpp"

namespace semel::ledger::postgres {
namespace {

using Kind = Error::Kind;

/// While the server is down, calls fail at once for this long after each try.
constexpr Duration reconnect_pause = std::chrono::milliseconds{100};

constexpr const char* begin_sql = "BEGIN ISOLATION LEVEL READ COMMITTED";

// A reload changes the server's settings in open sessions, so each transaction looks at them.
constexpr const char* flush_sql =
    "SELECT set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), true)";

/// Also gives whether the server is read-only, and has it end a call just before this side would give that up.
std::string preamble_sql(Duration timeout) {
  const auto limit = std::chrono::duration_cast<std::chrono::milliseconds>(timeout * 9 / 10);
  return concat(flush_sql, ", current_setting('transaction_read_only') = 'on', ",
                "CASE current_setting('statement_timeout') WHEN '0' THEN set_config('statement_timeout', '",
                limit.count(), "', true) END");
}

std::string_view error_field(const Rows& rows, int field) {
  const char* text = PQresultErrorField(rows.result(), field);
  return text != nullptr ? text : "";
}

/// Calls `send` with a command's parameters as libpq wants them.
auto with_parameters(pg_conn* connection, const Command& command, auto send) {
  const auto count = command.values.size();
  std::vector<Oid> types(count);
  std::vector<const char*> data(count);
  std::vector<int> lengths(count);
  const std::vector<int> binary(count, 1);
  for (std::size_t i = 0; const auto& value : command.values) {
    types[i] = value.type;
    data[i] = value.null ? nullptr : value.bytes.data();
    lengths[i++] = static_cast<int>(value.bytes.size());
  }
  return send(connection, command.sql, static_cast<int>(count), types.data(), data.data(), lengths.data(),
              binary.data(), 1);
}

}  // namespace

Connection::Connection(pg_conn* borrowed) : connection_(borrowed, [](pg_conn* /*not_ours*/) {}) {}

Connection::Connection(std::string url, Duration timeout, std::function<void(Connection&)> on_connect)
    : connection_(nullptr, PQfinish),
      url_(std::move(url)),
      timeout_(timeout),
      preamble_(preamble_sql(timeout)),
      on_connect_(std::move(on_connect)) {}

void Connection::connect() {
  if (!on_connect_) return;
  // This hears of a restart since the last call, before anything is sent whose outcome would be in doubt.
  for (pollfd idle{PQsocket(get()), POLLIN, 0}; connection_ && !began_ && poll(&idle, 1, 0) > 0;) {
    if (PQconsumeInput(get()) == 0) connection_.reset();
  }
  if (connection_ && (began_ || PQstatus(get()) == CONNECTION_OK)) return;
  if (began_) throw Failure("the connection was lost, and its transaction with it");
  if (last_refusal_ && steady_clock().now() < refused_at_ + reconnect_pause) throw Failure(*last_refusal_);
  try {
    connection_ = dial(url_);
    was_dialled_ = true;
    was_writable_ = false;
    keeps_statements_ = false;
    prepared_.clear();
    auto session = query("SELECT current_setting('transaction_read_only') = 'off', pg_backend_pid()");
    was_writable_ = session.only().integer(0) == 1;
    on_connect_(*this);
    // A pooler gives its clients made-up process ids.
    keeps_statements_ = session.integer(1) == PQbackendPID(get());
    last_refusal_.reset();
  } catch (const Failure& failure) {
    connection_.reset();
    last_refusal_.emplace(failure.what());
    refused_at_ = steady_clock().now();
    throw Failure(*last_refusal_);
  }
}

Result<> Connection::connect_unless_down() {
  if (describe(url_).empty()) connect();
  // A refusal is told from a connection that was cut by coming again and again, from a server that is up.
  for (int tries = 1;; ++tries) {
    may_recover_ = false;
    was_dialled_ = false;
    last_refusal_.reset();
    auto connected = guarded([&] { connect(); });
    if (connected || may_recover_ || (!was_dialled_ && is_away(url_))) return connected;
    if (tries == 3) throw Failure(connected.error().message);
  }
}

void Connection::lose(const std::string& cause, bool commits) {
  const auto message = on_one_line(cause);
  if (on_connect_) connection_.reset();
  may_recover_ = true;
  throw Failure(message, commits ? Kind::outcome_unknown : Kind::failed);
}

void Connection::check(const Rows& rows, bool commits) {
  const auto status = PQresultStatus(rows.result());
  if (status == PGRES_TUPLES_OK || status == PGRES_COMMAND_OK) return;
  const auto state = error_field(rows, PG_DIAG_SQLSTATE);
  std::string_view message = error_field(rows, PG_DIAG_MESSAGE_PRIMARY);
  if (message.empty()) message = PQerrorMessage(get());
  // Class 08 is the connection's, and 57P a server's shutdown.
  if (state.empty() || state.starts_with("08") || state.starts_with("57P") || PQstatus(get()) != CONNECTION_OK) {
    lose(std::string(message), commits);
  }
  // A primary that has become a standby, or a schema that has changed under a prepared statement.
  if ((state == "25006" || state == "0A000") && on_connect_) lose(std::string(message), false);
  if (message.starts_with("semel: ")) message.remove_prefix(7);
  auto kind = Kind::failed;
  if (state.starts_with("22") || state == "P0002") kind = Kind::invalid;
  if (state.starts_with("40") || state == "55P03") kind = Kind::conflict;
  // Class 53 is a lack of resources, and 57014 a time-out.
  may_recover_ = kind == Kind::conflict || state.starts_with("53") || state == "57014";
  throw Failure(on_one_line(message), kind);
}

void Connection::await_socket() {
  const int unsent = PQflush(get());
  pollfd socket{PQsocket(get()), static_cast<short>(unsent == 1 ? POLLIN | POLLOUT : POLLIN), 0};
  const auto timeout = std::chrono::ceil<std::chrono::milliseconds>(timeout_);
  if (unsent >= 0 && poll(&socket, 1, static_cast<int>(timeout.count())) == 0) {
    canceller_.cancel_and_close(std::move(connection_));
    throw Failure("the server was silent for " + format_duration(timeout_));
  }
  if (unsent < 0 || PQconsumeInput(get()) == 0) throw Failure(PQerrorMessage(get()));
}

void Connection::require(int succeeded) const {
  if (succeeded != 1) throw Failure(PQerrorMessage(get()));
}

bool Connection::send(const Command& command) {
  const std::string_view sql = command.sql;
  // Only function calls: the best plan of any other statement may depend on its values.
  if (!keeps_statements_ ||
      (!command.values.empty() && !sql.starts_with("SELECT semel.") && !sql.starts_with("SELECT * FROM semel."))) {
    require(with_parameters(get(), command, PQsendQueryParams));
    return false;
  }
  const auto entry = prepared_.try_emplace(command.sql, concat("s", ++statements_named_));
  const char* name = entry.first->second.c_str();
  with_parameters(get(), command,
                  [&](pg_conn* connection, const char* text, int count, const Oid* types, auto... values) {
                    if (entry.second) require(PQsendPrepare(connection, name, text, count, types));
                    require(PQsendQueryPrepared(connection, name, count, values...));
                  });
  return entry.second;
}

Rows Connection::next_result() {
  while (PQisBusy(get()) == 1) await_socket();
  return Rows(PQgetResult(get()));
}

Rows Connection::receive() {
  auto rows = next_result();
  // A null follows each result.
  next_result();
  return rows;
}

std::vector<Rows> Connection::exchange(std::span<const Command* const> commands) {
  const bool commits = std::string_view(commands.back()->sql) == "COMMIT";
  std::vector<Rows> results;
  if (!on_connect_) {
    const bool alone = !in_transaction();
    for (const auto* command : commands) {
      check(results.emplace_back(with_parameters(get(), *command, PQexecParams)), commits || alone);
    }
    return results;
  }
  try {
    require(PQenterPipelineMode(get()));
    std::vector<bool> prepares(commands.size());
    for (std::size_t i = 0; i < commands.size(); ++i) prepares[i] = send(*commands[i]);
    require(PQpipelineSync(get()));
    for (std::size_t i = 0; i < commands.size(); ++i) {
      auto rows = receive();
      if (prepares[i]) {
        auto ran = receive();
        if (PQresultStatus(rows.result()) == PGRES_COMMAND_OK) {
          rows = std::move(ran);
        } else {
          prepared_.erase(commands[i]->sql);
        }
      }
      results.push_back(std::move(rows));
    }
    next_result();
    require(PQexitPipelineMode(get()));
  } catch (const Failure& failure) {
    lose(failure.what(), commits);
  }
  for (const auto& rows : results) check(rows, commits);
  return results;
}

std::vector<Rows> Connection::run(std::span<const Command> commands) {
  static const Command opening(begin_sql);
  const Command preamble(preamble_.c_str());
  static const Command closing("COMMIT");
  connect();
  const bool wraps = on_connect_ && !in_transaction();
  std::vector<const Command*> all;
  if (wraps) all = {&opening, &preamble};
  const auto first = std::ssize(all);
  for (const auto& command : commands) all.push_back(&command);
  if (wraps) all.push_back(&closing);
  try {
    auto results = exchange(all);
    // A call that only reads would never notice a primary that has been demoted. The next one finds the new primary.
    if (wraps && was_writable_ && results[1].only().integer(1) == 1) lose("the server has become read-only", false);
    results.erase(results.begin(), results.begin() + first);
    return results;
  } catch (const Failure&) {
    if (wraps) rollback();
    throw;
  }
}

void Connection::run_script(const std::string& sql) {
  try {
    check(Rows(PQexec(get(), concat(begin_sql, ";", sql, "; COMMIT").c_str())), true);
  } catch (const Failure&) {
    rollback();
    throw;
  }
}

bool Connection::in_transaction() const {
  const auto status = PQtransactionStatus(get());
  return began_ || status == PQTRANS_INTRANS || status == PQTRANS_INERROR;
}

void Connection::begin() {
  connect();
  began_ = true;
  query(on_connect_ ? begin_sql : "BEGIN");
}

void Connection::commit() {
  // COMMIT would roll back here, and report no error.
  if (PQtransactionStatus(get()) != PQTRANS_INTRANS) {
    throw Failure("a statement of this transaction has failed, or has ended it");
  }
  const std::array commands{Command(flush_sql), Command("COMMIT")};
  run(std::span(commands).last(on_connect_ ? 2 : 1));
  began_ = false;
}

void Connection::rollback() noexcept {
  began_ = false;
  if (!in_transaction()) return;
  const Command command("ROLLBACK");
  (void)guarded([&] { exchange(std::array{&command}); });
}

}  // namespace semel::ledger::postgres
