#include "gateway/keys/keyed_driver.hpp"
#include "gateway/phases.hpp"

namespace semel::gateway {
namespace {

constexpr std::string_view key_header = "Idempotency-Key";

Refusal read_key(Request& request) {
  const auto found = request.head.headers.find(key_header);
  if (found.count == 0) {
    return Problem{
        400, "IDEMPOTENT_KEY_REQUIRED",
        "Send an Idempotency-Key header: a new random value for each operation, and the same one on each retry."};
  }
  auto key = found.count == 1 ? rules::parse_idempotency_key(found.value) : std::nullopt;
  if (!key) {
    return Problem{400, "IDEMPOTENT_KEY_INVALID",
                   "Send one Idempotency-Key of 1 to 255 printable ASCII characters, bare or in double quotes."};
  }
  request.key = std::move(*key);
  return request.identity.failure;
}

}  // namespace

bool is_keyed(const Request& request) {
  const auto& settings = request.route_settings().idempotency;
  const auto& method = request.head.method;
  const bool changes =
      iequals(method, "POST") || iequals(method, "PUT") || iequals(method, "PATCH") || iequals(method, "DELETE");
  return changes && settings.enabled && (settings.required || request.head.headers.has(key_header));
}

io::Task<Refusal> forward_once(Request& request) {
  if (auto refusal = read_key(request)) co_return std::move(refusal);
  const auto max_bytes = request.route_settings().idempotency.max_request_size;
  if (auto refusal = co_await hold_body(request, max_bytes)) co_return std::move(refusal);

  auto driver = std::make_unique<KeyedDriver>(request);
  auto refusal = co_await driver->run_until_answered();
  if (!driver->has_ended()) KeyedDriver::finish(std::move(driver), std::move(request.place));
  co_return std::move(refusal);
}

}  // namespace semel::gateway
