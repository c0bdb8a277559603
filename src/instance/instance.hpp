#pragma once

#include <memory>
#include <optional>

#include "base/platform.hpp"
#include "config/settings.hpp"
#include "ledger/store.hpp"

namespace semel {

/// All that one `semel serve` runs: the gateway, the relay and the admin listener, on one ledger. One thread controls
/// it.
class Instance {
 public:
  /// Loads all that the settings name, as `start` would, and serves nothing.
  static Result<> check(const Platform& platform, config::Settings settings);
  /// The platform has to outlive it. `counters` is null for counters in memory.
  static Result<Instance> start(const Platform& platform, config::Settings settings, const ledger::Store& store,
                                std::shared_ptr<CounterStore> counters);

  Instance(Instance&& other) noexcept;
  Instance& operator=(Instance&& other) noexcept;
  /// Cuts short whatever is still running, and waits for the threads.
  ~Instance();

  const config::Settings& settings() const;
  HostPort address() const;
  std::optional<HostPort> admin_address() const;

  /// If it fails, the old settings go on.
  Result<> reload(config::Settings settings);

  /// /readyz fails from now on.
  void announce_stop();
  /// Takes no more connections or messages, and lets the work under way finish.
  void drain();
  bool drained() const;

 private:
  struct Parts;
  explicit Instance(std::unique_ptr<Parts> parts);

  std::unique_ptr<Parts> parts_;
};

}  // namespace semel
