#include "admin/limits.hpp"

#include "base/json.hpp"
#include "ledger/checks.hpp"

namespace semel::admin {

http::Task<gateway::Refusal> judge_for_proxy(http::Exchange& exchange, gateway::Gateway& gateway, bool forbids) {
  const auto& asking = exchange.request();
  const auto method = asking.find("X-Forwarded-Method");
  const auto target = asking.find("X-Forwarded-Uri");
  if (method.count != 1 || target.count != 1 || !target.value.starts_with('/')) {
    gateway::Problem problem{400, "ARGUMENT_INVALID",
                             "Describe the request in one X-Forwarded-Method and one X-Forwarded-Uri."};
    co_return std::move(problem);
  }
  http::Head original;
  original.method = method.value;
  original.target = target.value;
  original.host = asking.find("X-Forwarded-Host").value;
  original.fields = asking.fields;
  co_await gateway.judge(exchange, original, forbids);
  co_return std::nullopt;
}

http::Task<Result<boost::json::value>> charge_limit(http::Signal& signal, std::shared_ptr<const gateway::Plan> plan,
                                                    const Arguments& given) {
  Admission admission;
  const gateway::PlannedLimit* limit = nullptr;
  const auto added = ledger::guarded([&] {
    given.allow_only({"limit", "key", "cost", "token"});
    const auto name = given.text("limit").value_or("");
    const auto found = std::ranges::find(plan->limits, name, [](const auto& each) { return each.settings.name; });
    if (found == plan->limits.end()) ledger::refuse("there is no limit " + json_quoted(name));
    limit = &*found;
    if (limit->settings.limit.algorithm == Algorithm::concurrent)
      ledger::refuse("a concurrent limit needs to see its request end");
    const auto key = given.text("key").value_or("");
    given.refuse_empty();
    if (key.empty() && !limit->settings.by.empty()) ledger::refuse("this limit needs a key");
    const auto& quota = limit->overrides.contains(key) ? limit->overrides.at(key) : limit->standard;
    admission.add({*quota.limiter, limit->settings.by.empty() ? "" : "key " + key,
                   given.integer("cost", 0, Limit::max_quota).value_or(1)});
  });
  if (!added) co_return added.error();
  admission.on_turn(signal.waker());
  while (admission.poll() == Admission::Status::waiting) {
    if (!co_await signal.wait(http::now() + admission.poll_after()) &&
        signal.loop().phase() == http::Loop::Phase::aborting)
      break;
  }
  const auto& decision = admission.decision(0);
  if (decision.without_store) limit->counts.without_store.add();
  if (admission.is_asking() || decision.verdict == Verdict::unavailable) {
    Error failure{"the limit cannot be counted now"};
    co_return std::move(failure);
  }
  auto& refusals = limit->settings.shadow ? limit->counts.shadow_refused : limit->counts.refused;
  (decision ? limit->counts.allowed : refusals).add();
  const auto seconds = [](Duration time) { return std::chrono::duration<double>(time).count(); };
  boost::json::object result;
  result["allowed"] = decision || limit->settings.shadow;
  result["remaining"] = decision.remaining;
  result["retry_after"] =
      decision.verdict == Verdict::never_fits ? nullptr : boost::json::value(seconds(decision.retry_after));
  result["reset_after"] = seconds(decision.reset_after);
  co_return boost::json::value(std::move(result));
}

}  // namespace semel::admin
