// hot_item URL take|hold: prints how many units a second 64 blocking callers get of one item.

#include <unistd.h>

#include <atomic>
#include <iostream>
#include <semel/batcher.hpp>
#include <semel/postgres.hpp>
#include <thread>

int main(int count, char** arguments) try {
  if (count != 3) return 2;
  constexpr std::int64_t units = 1'000'000'000;
  const bool holds = std::string_view(arguments[2]) == "hold";
  const auto sku = "item-" + std::to_string(getpid());
  auto ledger = semel::postgres::open(arguments[1]);
  if (!ledger->stock_set(sku, units)) return 1;
  semel::Batcher batcher(std::move(*semel::postgres::open(arguments[1])));

  std::atomic<std::int64_t> calls = 0;
  const auto started = std::chrono::steady_clock::now();
  const auto buy = [&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      // Scrambled, as the ids of real carts are.
      const auto id = std::to_string(static_cast<std::uint64_t>(++calls) * 0x9e3779b97f4a7c15U) + sku;
      holds ? (void)batcher.stock_hold(id, {{sku, 1}}, std::chrono::minutes{10}) : (void)batcher.stock_take(sku, 1);
    }
  };
  std::vector<std::jthread> callers(64);
  for (auto& caller : callers) caller = std::jthread(buy);
  std::this_thread::sleep_for(std::chrono::seconds{2});
  for (auto& caller : callers) caller.request_stop();
  callers.clear();
  const std::chrono::duration<double> took = std::chrono::steady_clock::now() - started;
  if (*ledger->stock_available(sku) != units - calls) return 1;
  std::cout << static_cast<double>(calls) / took.count() << '\n';
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
