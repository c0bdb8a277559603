#pragma once

#include <memory>

#include "base/platform.hpp"
#include "simulation/network.hpp"

namespace semel::simulation {

/// What all the processes of a run share.
struct World {
  World(std::uint64_t seed, const Network::Options& options) : scheduler(seed), network(scheduler, options) {}

  Time now() const { return scheduler.now(); }

  Scheduler scheduler;
  Network network;
  std::map<std::string, Address> names;
  /// Until then, every look-up fails.
  Time names_fail_until;
  /// How far the time of day has been set ahead.
  Duration clock_step{};
  /// A step of blocking work, such as a commit, takes up to this long.
  Duration longest_work{};
};

/// The platform of one simulated process, from its start to its end.
class Machine {
 public:
  Machine(World& world, const Address& address);
  ~Machine();
  Machine(const Machine&) = delete;
  Machine& operator=(const Machine&) = delete;

  const Platform& platform() const { return platform_; }
  World& world() const { return world_; }
  const std::shared_ptr<Network::Host>& host() const { return host_; }

  /// From now on the process reaches nothing outside itself. Its code still runs, so that it can be destroyed.
  void crash(bool loses_power);
  bool is_up() const { return host_->is_up; }

  /// Until then none of its threads runs, as after SIGSTOP.
  Time frozen_until;
  /// Until then none of its blocking work ends, as on a disk that has stalled.
  Time workers_frozen_until;

 private:
  class SimulatedClock final : public Clock {
   public:
    SimulatedClock(const World& world, const Duration& offset) : world_(world), offset_(offset) {}
    Time now() const override { return world_.now() + offset_; }

   private:
    const World& world_;
    const Duration& offset_;
  };

  World& world_;
  std::shared_ptr<Network::Host> host_;
  /// As the real one, its steady clock starts at the time of day.
  Duration steady_offset_ = world_.clock_step;
  SimulatedClock wall_clock_{world_, world_.clock_step};
  SimulatedClock steady_clock_{world_, steady_offset_};
  Platform platform_;
};

}  // namespace semel::simulation
