#include <chrono>
#include <iostream>
#include <semel/limiter.hpp>

using namespace std::chrono_literals;

int main() {
  semel::Limiter logins(semel::Limit::sliding(3, 60s));
  for (int attempt = 0; attempt < 4; ++attempt) {
    if (const auto decision = logins.acquire("user-17")) {
      std::cout << "allowed; " << decision.remaining << " left\n";
    } else {
      const auto wait = std::chrono::ceil<std::chrono::seconds>(decision.retry_after);
      std::cout << "refused; try again in " << wait.count() << " s\n";
    }
  }

  // Both limits are charged, or neither. The slot is held until `admission` goes out of scope.
  semel::Limiter rows(semel::Limit::gcra(10'000, 1min));
  semel::Limiter exports(semel::Limit::concurrent(2));
  semel::Admission admission{{.limiter = rows, .key = "user-17", .cost = 500},
                             {.limiter = exports, .key = "tenant-3", .max_wait = 2s}};
  std::cout << (admission.wait() ? "export admitted\n" : "export refused\n");
}
