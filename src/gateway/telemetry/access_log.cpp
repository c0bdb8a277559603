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
  const auto& stream = request.stream;
  thread_local std::string line;
  line.clear();
  append(line, R"({"time":")", format_time(request.services.loop.wall_time()), R"(","client":")",
         request.via_trusted_proxy ? request.client.text() : stream.peer().address_text, R"(","status":)",
         stream.status(), R"(,"outcome":")", request.outcome, R"(","duration_us":)",
         (request.services.loop.now() - started).count(), R"(,"bytes":)", stream.body_bytes());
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
  const auto shadow_limits = shadow_refusals(request.charges);
  if (!shadow_limits.empty()) append(line, R"(,"shadow_refusals":[)", shadow_limits, "]");
  line += '}';
  request.plan->access_log->write(line);
}

}  // namespace semel::gateway
