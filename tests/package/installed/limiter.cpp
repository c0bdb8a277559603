#include <cstdio>
#include <semel/limiter.hpp>

int main() {
  semel::Limiter limiter(semel::Limit::sliding(1, std::chrono::hours{1}));
  for (int attempt = 0; attempt < 2; ++attempt) std::puts(limiter.acquire("caller") ? "allowed" : "refused");
}
