#pragma once

// Making a connection, and giving one up.

#include <atomic>
#include <memory>
#include <string>
#include <string_view>

struct pg_conn;

namespace semel::ledger::postgres {

using OwnedConnection = std::unique_ptr<pg_conn, void (*)(pg_conn*)>;

/// To a server that takes writes, unless the URL asks for another. It blocks, and throws a Failure.
OwnedConnection dial(const std::string& url);

/// After `dial` has failed: whether waiting can help, because the server is down, starting, full or a standby for now.
bool is_away(const std::string& url);

/// Closes a connection whose call is no longer waited for. The server would go on with the call, and keep its session,
/// so it is first told to cancel. That blocks while the server is frozen, and so runs on a thread of its own, for one
/// connection at a time.
class Canceller {
 public:
  void cancel_and_close(OwnedConnection connection);

 private:
  std::shared_ptr<std::atomic<bool>> busy_ = std::make_shared<std::atomic<bool>>(false);
};

/// Where a URL leads, without its user and password. Empty if it is not valid.
std::string describe(const std::string& url);

std::string on_one_line(std::string_view message);

}  // namespace semel::ledger::postgres
