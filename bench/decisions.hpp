#pragma once

// The loop that times Semel's limiter and its peer alike.

#include <unistd.h>

#include <chrono>
#include <cstdint>
#include <fstream>
#include <iostream>
#include <random>
#include <string>
#include <vector>

namespace bench {

inline double resident_bytes() {
  double pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * static_cast<double>(sysconf(_SC_PAGESIZE));
}

/// Calls `decide(key)` once for each key and then on random keys for a second, and prints the figures as JSON.
void time_decisions(std::size_t key_count, auto decide) {
  using Clock = std::chrono::steady_clock;
  const auto name = [](std::size_t number) { return "user:" + std::to_string(number); };
  // Drawn beforehand and read in order, so that fetching the next key costs neither side a cache miss.
  std::mt19937_64 random(key_count);
  std::vector<std::string> draws(std::max<std::size_t>(key_count * 4, 16'384));
  for (auto& key : draws) key = name(random() % key_count);

  const double before = resident_bytes();
  for (std::size_t i = 0; i < key_count; ++i) decide(name(i));
  const double bytes_per_key = (resident_bytes() - before) / static_cast<double>(key_count);

  double decisions = 0;
  std::int64_t admitted = 0;
  const auto start = Clock::now();
  while (Clock::now() - start < std::chrono::seconds{1}) {
    for (const auto& key : draws) admitted += decide(key) ? 1 : 0;
    decisions += static_cast<double>(draws.size());
  }
  const std::chrono::duration<double, std::nano> elapsed = Clock::now() - start;
  std::cout << R"({"ns":)" << elapsed.count() / decisions << R"(,"bytesPerKey":)" << bytes_per_key << R"(,"admitted":)"
            << static_cast<double>(admitted) / decisions << "}\n";
}

}  // namespace bench
