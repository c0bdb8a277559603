#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "base/worker.hpp"
#include "semel/clock.hpp"

namespace semel {

namespace io {
class Reactor;
}  // namespace io

/// What the machine lets a process have.
struct Resources {
  std::int64_t cpus = 0;
  std::int64_t descriptors = 0;
  std::int64_t memory_bytes = 0;
};

/// All that the gateway and the relay take from the machine, apart from their stores: time, randomness, threads and the
/// network. The program uses io::system_platform, and the simulator gives each of its processes another.
struct Platform {
  const Clock& wall_clock;
  const Clock& steady_clock;
  std::function<Resources()> resources;
  /// Any thread may call it.
  std::function<std::int64_t()> random_number;
  std::function<std::unique_ptr<Worker>(Worker::Step)> start_worker;
  /// One for each event loop.
  std::function<std::unique_ptr<io::Reactor>()> open_reactor;
};

}  // namespace semel
