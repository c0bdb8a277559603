#include "http/capacity.hpp"

#include <bit>

#include "base/process_limits.hpp"

namespace semel::http {

CallerHash Capacity::hash_caller(std::string_view name) const {
  return std::rotl(std::hash<std::string_view>()(name) * secret, 32);
}

CallerHash Capacity::hash_caller(const Address& address) const {
  const auto counted = address.subscriber();
  return hash_caller({reinterpret_cast<const char*>(counted.bytes.data()), counted.bytes.size()});
}

io::Listener::Handlers Capacity::counting(std::function<void(const io::Accepted&)> take) {
  return {[this] { return excess_connections() < spare; },
          [this, then = std::move(take)](const io::Accepted& accepted) {
            ++connections;
            then(accepted);
          }};
}

// A rush ends far below where it began, since its bodies are freed on the way down.
void Capacity::watch_for_rush() {
  const auto begins_above = memory.limit() / 4;
  const auto ends_at = memory.limit() / 32;
  const bool was_rush = in_rush;
  const bool is_rush = memory.total() > (was_rush ? ends_at : begins_above);
  if (is_rush == was_rush) return;
  const std::lock_guard lock(rush_mutex);
  in_rush = is_rush;
  if (set_eager_release != nullptr) set_eager_release(is_rush);
}

}  // namespace semel::http
