#pragma once

#include "instance/instance.hpp"
#include "simulation/faulty_store.hpp"
#include "simulation/scenario.hpp"

namespace semel::simulation {

/// Loads the settings that a scenario stands for, through the real parser.
config::Settings make_settings(const Scenario& scenario, Plant plant);

/// A machine that runs Semel under a supervisor, which starts it again whenever it has ended.
class Server {
 public:
  Server(World& world, const Address& address, sqlite3* database, const config::Settings& settings, Plant plant);

  /// These two come between events, since starting or ending a process runs the world on.
  void supervise();
  void reload();

  /// Lets the process finish its work and end, as a deploy does.
  void drain();

  /// Null while no process is running.
  Machine* machine() { return instance_ && machine_->is_up() ? machine_.get() : nullptr; }
  StoreFaults& store_faults() { return store_faults_; }
  /// The processes are numbered from 1.
  std::size_t process() const { return processes_; }

 private:
  void start();

  World& world_;
  Address address_;
  sqlite3* database_;
  const config::Settings& settings_;
  Plant plant_;
  StoreFaults store_faults_;
  std::size_t processes_ = 0;
  Time start_at_;
  /// Set while it drains.
  std::optional<Time> stop_by_;
  std::unique_ptr<Machine> machine_;
  std::optional<Instance> instance_;
};

}  // namespace semel::simulation
