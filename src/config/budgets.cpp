#include "config/sections.hpp"

namespace semel::config {
namespace {

std::vector<Limit> read_rates(const Value& list) {
  std::vector<Limit> rates;
  for (const auto& item : list.list()) rates.push_back(item.checked(Limit::parse(item.text())));
  return rates;
}

}  // namespace

void read_budgets(const Value& section, Settings& settings) {
  for (const auto& [name, entry] : section.members()) {
    check_plain_name(name, entry);
    if (!entry.is_table()) entry.fail("a budget is a section with a name, such as [budget.gpt]");
    entry.allow_only({"provider", "models", "requests", "tokens", "input_tokens", "output_tokens", "burst", "max_wait",
                      "on_store_failure"});
    if (!entry["provider"]) entry.fail(R"(needs provider = "openai" or "anthropic")");
    auto& budget = settings.budgets.emplace_back(name);
    budget.limits = {static_cast<LlmProvider>(entry["provider"].choice({"openai", "anthropic"})),
                     read_rates(entry["requests"]), read_rates(entry["tokens"]), read_rates(entry["input_tokens"]),
                     read_rates(entry["output_tokens"])};
    if (const auto v = entry["burst"]) budget.limits.burst = v.duration();
    entry.checked(budget.limits.validate(!settings.counters.redis_url.empty()));
    for (const auto& item : entry["models"].list()) budget.models.push_back(item.nonempty_text());
    if (const auto v = entry["max_wait"]) budget.max_wait = v.duration({});
    budget.on_store_failure = read_store_policy(entry);
  }
}

}  // namespace semel::config
