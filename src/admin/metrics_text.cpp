#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <limits>

#include "admin/watch.hpp"
#include "counters/store.hpp"

namespace semel::admin {
namespace {

class Exposition {
 public:
  void add(const metrics::Family& family, const metrics::Labels& labels, const metrics::Series& series) {
    auto& metric = add(family, labels);
    const auto value = static_cast<double>(series.value);
    metric.counter.value = metric.gauge.value = value;
    if (family.kind != metrics::Kind::histogram) return;
    metric.histogram.sample_sum = value / 1e6;
    for (std::size_t i = 0; i < series.buckets.size(); ++i) {
      metric.histogram.sample_count += series.buckets[i];
      const bool last = i == metrics::bucket_bounds.size();
      metric.histogram.bucket.push_back(
          {metric.histogram.sample_count,
           last ? std::numeric_limits<double>::infinity() : static_cast<double>(metrics::bucket_bounds[i]) / 1e6});
    }
  }

  void gauge(std::string_view name, std::string_view help, auto value, const metrics::Labels& labels = {}) {
    add({name, metrics::Kind::gauge, help}, labels).gauge.value = static_cast<double>(value);
  }

  std::string text() {
    std::vector<prometheus::MetricFamily> all;
    all.reserve(families_.size());
    for (auto& [name, family] : families_) all.push_back(std::move(family));
    return prometheus::TextSerializer().Serialize(all);
  }

 private:
  prometheus::ClientMetric& add(const metrics::Family& family, const metrics::Labels& labels) {
    constexpr std::array types{prometheus::MetricType::Counter, prometheus::MetricType::Gauge,
                               prometheus::MetricType::Histogram};
    auto& entry = families_[family.name];
    if (entry.name.empty()) {
      entry = {std::string(family.name), std::string(family.help), types.at(static_cast<std::size_t>(family.kind))};
    }
    auto& metric = entry.metric.emplace_back();
    for (const auto& [name, value] : labels) metric.label.push_back({name, value});
    return metric;
  }

  std::map<std::string_view, prometheus::MetricFamily> families_;
};

void add_counter_tables(Exposition& out, const gateway::PlannedLimit& limit) {
  auto all = limit.standard.limiter->memory_use();
  const auto add = [&](const gateway::Quota& quota) {
    const auto use = quota.limiter->memory_use();
    all = {all.bytes + use.bytes, all.coarse || use.coarse, all.full || use.full};
  };
  if (limit.preflights) add(*limit.preflights);
  for (const auto& of_kind : limit.overrides) {
    for (const auto& [name, quota] : of_kind) add(quota);
  }
  const metrics::Labels labels{{"limit", limit.settings.name}};
  out.gauge("semel_limit_memory_bytes", "What a limit's counters take.", all.bytes, labels);
  out.gauge("semel_limit_table_coarse", "Whether sliding logs were merged in the last minute.", all.coarse, labels);
  out.gauge("semel_limit_table_full", "Whether new keys shared counters in the last minute.", all.full, labels);
}

/// Requests take the registry's lock too, so it is held only to list them. A series never moves.
auto all_series() {
  std::vector<std::tuple<const metrics::Family*, const metrics::Labels*, const metrics::Series*>> listed;
  const std::lock_guard lock(metrics::registry().mutex);
  for (const auto& [family, all] : metrics::registry().families) {
    for (const auto& [labels, series] : all) listed.emplace_back(family, &labels, &series);
  }
  return listed;
}

}  // namespace

std::string Watch::metrics_text(const gateway::Plan& plan, const Sample& sample) const {
  Exposition out;
  for (const auto& [family, labels, series] : all_series()) out.add(*family, *labels, *series);
  const auto& capacity = common_.capacity;
  const auto& status = common_.ledger.status();
  out.gauge("semel_build_info", "Always 1.", 1, {{"version", SEMEL_VERSION}});
  out.gauge("semel_connections", "Clients' open connections.", capacity.connections.load());
  out.gauge("semel_max_connections", "How many there may be.", capacity.max_connections.load());
  out.gauge("semel_buffered_bytes", "Of bodies and buffers that are held in memory.", capacity.memory.total());
  out.gauge("semel_max_buffered_bytes", "How many there may be.", capacity.memory.limit());
  out.gauge("semel_counters_up", "Whether the counters' store answers.", !plan.counters || plan.counters->is_up());
  out.gauge("semel_ledger_up", "Whether the ledger takes writes.", ledger_is_up(sample));
  out.gauge("semel_ledger_used_bytes", "What the ledger's records take.", status.used_bytes.load());
  out.gauge("semel_ledger_size_bytes", "What they may take.", status.size_bytes.load());
  out.gauge("semel_ledger_clock_step_seconds", "How far the ledger's clock has jumped.",
            std::chrono::round<std::chrono::seconds>(status.clock_step.load()).count());
  out.gauge("semel_keys_unknown", "Keys whose outcome an operator has to settle.", sample.unknown_keys);
  out.gauge("semel_stock_sold_out", "Items with nothing on hand.", sample.sold_out);
  for (const auto& limit : plan.limits) add_counter_tables(out, limit);
  for (const auto& [budget, balances] : sample.budgets) {
    for (const auto& [rate, when_full, remaining] : balances) {
      out.gauge("semel_budget_capacity", "What a budget's rate holds when it is full.", when_full,
                {{"budget", budget}, {"rate", rate}});
      out.gauge("semel_budget_remaining", "What is left of a budget's rate.", remaining,
                {{"budget", budget}, {"rate", rate}});
    }
  }

  // Producers can name any destination, so those that the settings lack share a label.
  std::map<std::string, ledger::Backlog> backlogs;
  for (const auto& each : sample.backlogs) {
    auto& sum = backlogs[is_configured(plan, each.destination) ? each.destination : "(unconfigured)"];
    sum = {{}, sum.pending + each.pending, sum.dead + each.dead, std::max(sum.oldest, each.oldest)};
  }
  for (const auto& [destination, backlog] : backlogs) {
    const metrics::Labels labels{{"destination", destination}};
    out.gauge("semel_outbox_pending", "Messages that are not delivered yet.", backlog.pending, labels);
    out.gauge("semel_outbox_dead", "Dead letters.", backlog.dead, labels);
    out.gauge("semel_outbox_oldest_pending_seconds", "How long the oldest pending message has been due.",
              std::chrono::duration<double>(backlog.oldest).count(), labels);
  }
  return out.text();
}

}  // namespace semel::admin
