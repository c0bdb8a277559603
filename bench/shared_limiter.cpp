// shared_limiter URL KEYS fixed|sliding: prints decisions a second, with 64 in flight.

#include <unistd.h>

#include <atomic>
#include <iostream>
#include <latch>
#include <semel/redis.hpp>

int main(int count, char** arguments) try {
  if (count != 4) return 2;
  using namespace std::chrono_literals;
  const auto keys = std::stoull(arguments[2]);
  const auto algorithm =
      std::string_view(arguments[3]) == "fixed" ? semel::Algorithm::fixed : semel::Algorithm::sliding;
  std::latch finished(64);
  std::atomic<std::uint64_t> made = 0;
  std::atomic<bool> all_admitted = true;
  std::function<void(const semel::Decision&)> next;
  semel::Limiter limiter({algorithm, 1'000'000'000, 60s},
                         {.store = *semel::connect_redis(arguments[1], {.timeout = 5s}),
                          .name = std::to_string(getpid()),
                          .on_store_failure = semel::OnStoreFailure::deny});

  const auto started = std::chrono::steady_clock::now();
  next = [&](const semel::Decision& decision) {
    if (!decision) all_admitted = false;
    if (!decision || std::chrono::steady_clock::now() > started + 2s) {
      finished.count_down();
      return;
    }
    limiter.acquire("user-" + std::to_string(++made * 7'919 % keys), 1,
                    [&next](const semel::Decision& answer) { next(answer); });
  };
  for (int i = 0; i < 64; ++i) next({});
  finished.wait();
  std::cout << static_cast<double>(made) /
                   std::chrono::duration<double>(std::chrono::steady_clock::now() - started).count()
            << '\n';
  return all_admitted ? 0 : 1;
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
