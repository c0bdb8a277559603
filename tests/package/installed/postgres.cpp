#include <cstdio>
#include <semel/postgres.hpp>

int main(int /*count*/, char** arguments) {
  auto ledger = semel::postgres::open(arguments[1]);
  const auto available = ledger ? ledger->stock_set("tea", 3) : ledger.error();
  std::puts((available ? std::to_string(*available) : available.error().message).c_str());
}
