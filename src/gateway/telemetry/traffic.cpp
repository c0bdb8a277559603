#include "gateway/telemetry/traffic.hpp"

#include "gateway/request.hpp"

namespace semel::gateway {

void Traffic::Tally::count(const Request& request) {
  constexpr std::size_t max_caller_bytes = 200;
  const auto& identity = request.identity;
  const std::string_view address(reinterpret_cast<const char*>(request.client.bytes.data()),
                                 request.client.bytes.size());
  const auto hash = std::hash<std::string_view>()(identity.verified ? identity.principal : address);
  const auto note = [&](Slots& slots) {
    auto& slot = slots[hash % slots.size()];
    if (slot.hash != hash && slot.strength-- > 0) return;
    if (slot.hash != hash) {
      slot = {hash, 0, 0, identity.verified ? identity.principal.substr(0, max_caller_bytes) : request.client.text()};
    }
    ++slot.count;
    ++slot.strength;
  };
  const bool limited = request.outcome == "RATE_LIMITED";
  const std::lock_guard lock(mutex_);
  note(busiest_);
  if (limited) note(most_refused_);
  if (limited) ++totals_.limited;
  if (request.outcome == "replayed") ++totals_.replayed;
  if (request.outcome == "forwarded" || request.outcome == "accepted" || request.outcome == "allowed" ||
      request.outcome.starts_with("UPSTREAM_")) {
    ++totals_.admitted;
  }
}

Traffic::Tally& Traffic::add_tally() {
  const std::lock_guard lock(mutex_);
  return tallies_.emplace_back();
}

Traffic::Totals Traffic::totals() {
  Totals sum;
  const std::lock_guard lock(mutex_);
  for (auto& tally : tallies_) {
    const std::lock_guard its_lock(tally.mutex_);
    sum = {sum.admitted + tally.totals_.admitted, sum.limited + tally.totals_.limited,
           sum.replayed + tally.totals_.replayed};
  }
  return sum;
}

Traffic::Counts Traffic::gather(bool refused, bool clear) {
  Counts counts;
  for (auto& tally : tallies_) {
    const std::lock_guard lock(tally.mutex_);
    for (auto& slot : refused ? tally.most_refused_ : tally.busiest_) {
      if (slot.count > 0) counts[slot.caller] += slot.count;
      if (clear) slot = {};
    }
  }
  return counts;
}

Traffic::Ranking Traffic::ranking(bool refused) {
  constexpr std::size_t shown = 10;
  const std::lock_guard lock(mutex_);
  auto counts = gather(refused, false);
  for (const auto& [caller, count] : last_period_.at(refused ? 1 : 0)) counts[caller] += count;
  Ranking ranking(counts.begin(), counts.end());
  std::ranges::stable_sort(ranking, std::greater(), &Ranking::value_type::second);
  ranking.resize(std::min(ranking.size(), shown));
  return ranking;
}

void Traffic::begin_period() {
  const std::lock_guard lock(mutex_);
  last_period_ = {gather(false, true), gather(true, true)};
}

}  // namespace semel::gateway
