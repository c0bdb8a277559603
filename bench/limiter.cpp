// bench_limiter KEYS QUOTA WINDOW_MS gcra|sliding

#include "semel/limiter.hpp"

#include "decisions.hpp"

int main(int count, char** values) {
  const std::vector<std::string> arguments(values, values + count);
  if (count != 5) return 2;
  const auto algorithm = arguments[4] == "gcra" ? semel::Algorithm::gcra : semel::Algorithm::sliding;
  const semel::Limit limit{algorithm, std::stoll(arguments[2]), std::chrono::milliseconds{std::stoll(arguments[3])}};
  // Enough that no key ever shares the overflow counter, which would be quicker than having its own.
  semel::Limiter limiter(limit, {.max_memory = std::size_t{4} << 30});
  bench::time_decisions(std::stoul(arguments[1]),
                        [&](const std::string& key) { return static_cast<bool>(limiter.acquire(key)); });
}
