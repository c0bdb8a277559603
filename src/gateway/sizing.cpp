#include "gateway/sizing.hpp"

namespace semel::gateway {
namespace {

/// For the ledger, Redis, the logs, listeners and files that a reload reads.
constexpr std::int64_t fixed_descriptors = 48;
/// Three for its loop, a pipe, and a name look-up.
constexpr std::int64_t descriptors_a_thread = 6;

/// A connection with a request under way takes about half of this, and the connections may have half of the memory.
constexpr std::int64_t memory_a_connection = 40 << 10;
constexpr std::int64_t memory_a_tls_connection = 200 << 10;

}  // namespace

Sizing Sizing::of(const config::Settings& settings, const Resources& resources) {
  const auto [cpus, descriptors, memory] = resources;
  Sizing sizing{.threads = settings.threads > 0 ? settings.threads : cpus};
  sizing.spare_connections = std::clamp<std::int64_t>(descriptors / 32, 4, 1'024);
  sizing.admin_connections =
      settings.admin ? std::clamp<std::int64_t>(descriptors / (settings.has_gateway() ? 24 : 2), 4, 4'096) : 0;
  sizing.relay_attempts = std::max<std::int64_t>(4, descriptors / (settings.has_gateway() ? 16 : 6));
  const auto rest = descriptors - fixed_descriptors - (descriptors_a_thread * sizing.threads) -
                    sizing.spare_connections - (sizing.admin_connections * 5 / 4) - (2 * sizing.relay_attempts);
  sizing.idle_upstream_connections = std::max<std::int64_t>(1, rest / 6 / sizing.threads);

  sizing.connections = static_cast<std::int64_t>(settings.max_connections);
  const auto bound = [&](std::int64_t most, std::string_view cause) {
    if (most >= sizing.connections) return;
    sizing.connections = std::max<std::int64_t>(most, 1);
    sizing.bound_by = cause;
  };
  sizing.sockets = std::max<std::int64_t>(2, rest / 6 * 5);
  bound(sizing.sockets / 4 * 3, "the limit on open files");
  bound(memory / (settings.tls ? memory_a_tls_connection : memory_a_connection), "the memory");
  sizing.requests = std::min(sizing.connections, sizing.sockets / 2);
  return sizing;
}

}  // namespace semel::gateway
