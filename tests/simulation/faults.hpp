#pragma once

#include "simulation/application.hpp"
#include "simulation/server.hpp"

namespace semel::simulation {

/// Makes things go wrong, and writes them into the history.
class FaultInjector {
 public:
  /// It chooses some of the kinds of fault for the whole run.
  FaultInjector(World& world, History& history, std::span<const std::unique_ptr<Server>> servers,
                Application& application);

  /// Between events.
  void inject_one();

 private:
  /// What one fault has to work on.
  struct Target {
    World& world;
    Server& server;
    Machine& machine;
    Application& application;
    /// For a fault that lasts.
    Time until;
  };
  struct Kind {
    std::string_view name;
    void (*inject)(const Target&);
  };
  static std::vector<Kind> all_kinds();

  World& world_;
  History& history_;
  std::span<const std::unique_ptr<Server>> servers_;
  Application& application_;
  std::vector<Kind> kinds_;
};

}  // namespace semel::simulation
