#include "admin/limits.hpp"

#include "base/json.hpp"
#include "counters/await_admission.hpp"
#include "ledger/checks.hpp"

namespace semel::admin {
namespace {

/// The program that calls has chosen the key, so it may be the name of any kind of override.
const gateway::Quota& quota_for_key(const gateway::PlannedLimit& limit, std::string_view key) {
  for (const auto& of_kind : limit.overrides) {
    if (const auto found = of_kind.find(key); found != of_kind.end()) return found->second;
  }
  return limit.standard;
}

/// Boost.JSON would write 1.5 as 1.5E0.
std::string in_seconds(Duration time) {
  std::array<char, 32> digits{};
  const double seconds = std::chrono::duration<double>(time).count();
  return {digits.begin(), std::to_chars(digits.begin(), digits.end(), seconds, std::chars_format::fixed).ptr};
}

}  // namespace

io::Task<gateway::Refusal> authorize_for_proxy(http::ServerStream& stream, gateway::Gateway& gateway,
                                               bool refuses_with_403) {
  const auto& asking = stream.request();
  const auto method = asking.headers.find("X-Forwarded-Method");
  const auto target = asking.headers.find("X-Forwarded-Uri");
  if (method.count != 1 || target.count != 1 || !target.value.starts_with('/')) {
    gateway::Problem problem{400, "ARGUMENT_INVALID",
                             "Describe the request in one X-Forwarded-Method and one X-Forwarded-Uri."};
    co_return std::move(problem);
  }
  http::RequestHead original;
  original.method = method.value;
  original.target = target.value;
  original.host = asking.headers.get("X-Forwarded-Host");
  original.headers = asking.headers;
  co_await gateway.authorize(stream, original, refuses_with_403);
  co_return std::nullopt;
}

io::Task<Result<std::string>> charge_limit(io::Signal& signal, std::shared_ptr<const gateway::Plan> plan,
                                           const Arguments& given) {
  Admission admission;
  const gateway::PlannedLimit* limit = nullptr;
  const auto added = guarded([&] {
    given.allow_only({"limit", "key", "cost", "token"});
    const auto name = given.text("limit").value_or("");
    const auto found = std::ranges::find(plan->limits, name, [](const auto& each) { return each.settings.name; });
    if (found == plan->limits.end()) refuse("there is no limit " + json_quoted(name));
    limit = &*found;
    if (limit->settings.limit.algorithm == Algorithm::concurrent) {
      refuse("a concurrent limit needs to see its request end");
    }
    const auto key = given.text("key").value_or("");
    given.refuse_empty();
    if (key.empty() && !limit->settings.by.empty()) refuse("this limit needs a key");
    admission.add({*quota_for_key(*limit, key).limiter, limit->settings.by.empty() ? "" : "key " + key,
                   given.integer("cost", 0, Limit::max_quota).value_or(1)});
  });
  if (!added) co_return added.error();
  admission.on_turn(signal.waker());
  const auto never = [] { return false; };
  if (admission.poll() == Admission::Status::waiting) co_await counters::await_admission(admission, signal, never);
  const auto& decision = admission.decision(0);
  if (admission.is_asking() || decision.verdict == Verdict::unavailable) {
    if (decision.without_store) limit->counts.without_store.add();
    Error failure{"the limit cannot be counted now"};
    co_return std::move(failure);
  }
  limit->counts.count(decision, limit->settings.shadow);
  co_return concat(R"({"allowed":)", decision || limit->settings.shadow ? "true" : "false", R"(,"remaining":)",
                   decision.remaining, R"(,"retry_after":)",
                   decision.verdict == Verdict::never_fits ? "null" : in_seconds(decision.retry_after),
                   R"(,"reset_after":)", in_seconds(decision.reset_after), "}\n");
}

}  // namespace semel::admin
