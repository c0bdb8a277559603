#pragma once

#include <cstdint>

#include "semel/clock.hpp"

namespace semel {

/// Asks the system.
Time read_steady_time();

/// What steady_clock() gives, for callers to whom a virtual call matters.
inline Time steady_now() {
#ifdef __x86_64__
  // Asking the system costs as much as a limiter's decision. The processor's counter runs at 1 GHz or more, so until it
  // has moved by a thousand, the last answer is less than a Time's one microsecond old.
  constinit thread_local std::uint64_t asked_at = 0;
  constinit thread_local Time answer;
  if (const std::uint64_t cycles = __builtin_ia32_rdtsc(); cycles - asked_at >= 1'000) {
    asked_at = cycles;
    answer = read_steady_time();
  }
  return answer;
#else
  return read_steady_time();
#endif
}

}  // namespace semel
