#include "ledger/postgres/reaper.hpp"

#include "base/failure.hpp"
#include "base/log.hpp"

namespace semel::ledger::postgres {

Reaped reap_batch(Connection& connection, std::int64_t most, Time time, bool short_of_space) {
  constexpr auto most_bytes = KeyStore::max_reaped_bytes;
  Reaped total;
  const auto add = [&](Rows rows) {
    total.records += rows.only().integer(0);
    total.bytes += rows.integer(1);
  };
  add(connection.query("SELECT * FROM semel.reap_gateway($1, $2, $3)", most, most_bytes, time));
  const auto rest = guarded([&] {
    add(connection.query("SELECT * FROM semel.reap_records($1, $2, $3), semel.catch_up_numbers()", most, most_bytes,
                         time));
    if (short_of_space) add(connection.query("SELECT * FROM semel.reap_delivered_webhooks($1, $2)", most, most_bytes));
  });
  // A lock on another feature's table does not stop the keys from being reaped.
  if (!rest && rest.error().kind != Error::Kind::conflict) throw Failure(rest.error().message);
  return total;
}

void BacklogReaper::start(std::int64_t most, Time time, bool short_of_space) {
  running_ = true;
  thread_ = std::jthread([=, this](const std::stop_token& stop) {
    const auto reaped = guarded([&] {
      const auto connection = connect_();
      while (!stop.stop_requested()) {
        if (reap_batch(*connection, most, time, short_of_space).bytes < KeyStore::max_reaped_bytes) return;
      }
    });
    static log::Throttle throttle;
    if (!reaped && throttle.due()) log::warn("ledger: reaping was interrupted: " + reaped.error().message);
    running_ = false;
  });
}

}  // namespace semel::ledger::postgres
