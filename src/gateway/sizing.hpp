#pragma once

#include "base/platform.hpp"
#include "config/settings.hpp"

namespace semel::gateway {

/// How the process's descriptors and memory are shared out, so that no part can take what another needs.
struct Sizing {
  static Sizing of(const config::Settings& settings, const Resources& resources);

  std::int64_t threads = 0;
  /// For clients' connections, and for one to an upstream beside each of their requests.
  std::int64_t sockets = 0;
  std::int64_t requests = 0;
  std::int64_t connections = 0;
  /// What holds `connections` below the setting, if anything does.
  std::string_view bound_by;
  /// Those that are only being told that there is no room.
  std::int64_t spare_connections = 0;
  /// For each thread.
  std::int64_t idle_upstream_connections = 0;
  std::int64_t admin_connections = 0;
  /// The relay's attempts under way. It keeps as many idle connections.
  std::int64_t relay_attempts = 0;
};

}  // namespace semel::gateway
