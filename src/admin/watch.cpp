#include "admin/watch.hpp"

#include "base/json.hpp"
#include "counters/store.hpp"
#include "ledger/session.hpp"

namespace semel::admin {
namespace {

constexpr std::size_t history_seconds = 300;
constexpr std::int64_t ranking_period_seconds = 60;
constexpr std::size_t max_shown_destinations = 1'000;
/// A small write can succeed where those of requests fail, so their failure counts for this long.
constexpr Duration failure_counts_for = std::chrono::seconds{5};

boost::json::array ranking_json(const gateway::Traffic::Ranking& ranking) {
  boost::json::array all;
  for (const auto& [caller, count] : ranking) all.push_back({{"caller", as_utf8(caller)}, {"requests", count}});
  return all;
}

}  // namespace

bool is_configured(const gateway::Plan& plan, const std::string& destination) {
  return std::ranges::any_of(plan.settings.destinations,
                             [&](const auto& each) { return each.destination.name == destination; });
}

Sample Sample::take(const gateway::Plan& plan, ledger::KeyStore& keys, Ledger& ledger, bool writes) {
  Sample sample;
  for (const auto& each : plan.budgets) sample.budgets[each.settings.name] = each.budget->balances();
  sample.ledger_up = static_cast<bool>(guarded([&] {
    if (writes) or_throw(keys.probe());
    sample.unknown_keys = or_throw(keys.count_unknown());
    sample.sold_out = ledger.session().stock->count_sold_out();
    sample.backlogs = ledger.session().outbox->backlog();
  }));
  for (const auto& each : plan.settings.destinations) {
    const auto& name = each.destination.name;
    if (std::ranges::count(sample.backlogs, name, &ledger::Backlog::destination) == 0) {
      sample.backlogs.push_back({name});
    }
  }
  std::ranges::sort(sample.backlogs, {}, &ledger::Backlog::destination);
  return sample;
}

void Watch::tick() {
  history_.push_back(common_.traffic.totals());
  if (history_.size() > history_seconds + 1) history_.pop_front();
  if (++ticks_ % ranking_period_seconds == 0) common_.traffic.begin_period();
}

void Watch::use(Sample sample) {
  if (!sample.ledger_up) {
    auto budgets = std::move(sample.budgets);
    sample = *sample_;
    sample.ledger_up = false;
    sample.budgets = std::move(budgets);
  }
  sample_ = std::make_shared<Sample>(std::move(sample));
}

bool Watch::ledger_is_up(const Sample& sample) const {
  const auto& status = common_.ledger.status();
  return sample.ledger_up && !status.full && steady_clock().now() - status.failed_at.load() > failure_counts_for;
}

boost::json::value Watch::overview(const gateway::Plan& plan, bool draining) const {
  using Totals = gateway::Traffic::Totals;
  const auto each_second = [&](std::int64_t Totals::* total) {
    boost::json::array counts;
    for (std::size_t i = 1; i < history_.size(); ++i) counts.push_back(history_[i].*total - history_[i - 1].*total);
    return counts;
  };
  boost::json::array budgets;
  for (const auto& each : plan.budgets) {
    boost::json::array rates;
    if (const auto found = sample_->budgets.find(each.settings.name); found != sample_->budgets.end()) {
      for (const auto& [rate, capacity, remaining] : found->second) {
        rates.push_back({{"rate", rate}, {"capacity", capacity}, {"remaining", remaining}});
      }
    }
    budgets.push_back({{"name", each.settings.name}, {"waiting", each.counts.waiting.value.load()}, {"rates", rates}});
  }
  boost::json::array outbox;
  for (const auto& [destination, pending, dead, oldest] : sample_->backlogs) {
    const bool configured = is_configured(plan, destination);
    if (!configured && outbox.size() >= max_shown_destinations) continue;
    outbox.push_back({{"destination", destination},
                      {"configured", configured},
                      {"pending", pending},
                      {"dead", dead},
                      {"oldest_seconds", std::chrono::floor<std::chrono::seconds>(oldest).count()}});
  }
  return {{"version", SEMEL_VERSION},
          {"draining", draining},
          {"ledger_up", ledger_is_up(*sample_)},
          {"counters_up", plan.counters ? boost::json::value(plan.counters->is_up()) : nullptr},
          {"connections", common_.capacity.connections.load()},
          {"keys_unknown", sample_->unknown_keys},
          {"traffic",
           {{"admitted", each_second(&Totals::admitted)},
            {"limited", each_second(&Totals::limited)},
            {"replayed", each_second(&Totals::replayed)}}},
          {"busiest", ranking_json(common_.traffic.ranking(false))},
          {"most_refused", ranking_json(common_.traffic.ranking(true))},
          {"budgets", budgets},
          {"outbox", outbox}};
}

}  // namespace semel::admin
