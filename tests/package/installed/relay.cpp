// Delivers one message to the URL, and runs until its input ends.

#include <cstdio>
#include <semel/relay.hpp>
#include <semel/sqlite.hpp>

int main(int /*count*/, char** arguments) {
  auto ledger = semel::sqlite::open("relay.db");
  if (!ledger || !ledger->outbox_put({.destination = "billing", .payload = "paid"})) return 1;
  const auto relay = semel::Relay::start(std::move(*ledger), {{.name = "billing", .url = arguments[1]}});
  return relay && std::getchar() == EOF ? 0 : 1;
}
