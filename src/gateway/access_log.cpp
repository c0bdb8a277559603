#include "base/json.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "gateway/phases.hpp"

namespace semel::gateway {
namespace {

/// Of a field, so that one client's long paths cannot fill the log's queue.
constexpr std::size_t max_logged_bytes = 1'024;

}  // namespace

// The query and the headers are left out, because they can hold credentials.
void write_access_log(const Request& request, Time started) {
  if (!request.plan->access_log) return;
  const auto& exchange = request.exchange;
  thread_local std::string line;
  line.clear();
  append(line, R"({"time":")", format_time(wall_clock().now()), R"(","client":")",
         request.via_trusted_proxy ? request.client.text() : exchange.client().address_text, R"(","status":)",
         exchange.status(), R"(,"outcome":")", request.outcome, R"(","duration_us":)",
         (steady_clock().now() - started).count(), R"(,"bytes":)", exchange.body_bytes());
  const auto add = [&](std::string_view name, std::string_view text) {
    if (!text.empty()) append(line, ",\"", name, "\":", json_quoted(text.substr(0, max_logged_bytes)));
  };
  add("method", request.head.method);
  add("host", request.head.host);
  add("path", request.head.path());
  if (request.route != nullptr) add("route", request.route_settings().match);
  if (request.identity.verified) add("caller", request.identity.principal);
  add("tenant", request.identity.tenant);
  add("key", request.key);
  add("differs", request.differs);
  if (!request.shadow_refusals.empty()) append(line, R"(,"shadow_refusals":[)", request.shadow_refusals, "]");
  line += '}';
  request.plan->access_log->write(line);
}

}  // namespace semel::gateway
