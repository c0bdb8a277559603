// ./dev simulate [FLAGS]; see docs/simulation.md.

#include <CLI/CLI.hpp>
#include <iostream>
#include <map>

#include "base/log.hpp"
#include "base/text.hpp"
#include "simulation/auditor.hpp"
#include "simulation/run.hpp"

namespace semel::simulation {
namespace {

using WallClock = std::chrono::steady_clock;

struct Options {
  std::uint64_t seed = 1;
  std::uint64_t runs = 1;
  std::string plant;
  bool checks_itself = false;
  bool verbose = false;
};

/// Changes if anything that anybody saw does, or its time.
std::size_t hash_of(const History& history) {
  std::size_t hash = 0;
  const auto mix = [&](auto... numbers) { ((hash = (hash * 1'000'003) + static_cast<std::size_t>(numbers)), ...); };
  for (const auto& each : history.tries) {
    mix(each.operation, each.sent_at, each.answered_at, each.status, each.body_hash);
  }
  for (const auto& each : history.executions) mix(each.operation, each.began_at, each.status);
  for (const auto& each : history.faults) mix(each.began_at);
  return hash;
}

void print_story(const History& history, std::size_t operation) {
  const Instant start = history.tries.front().sent_at;
  const auto time = [&](Instant instant) { return instant == never ? "never" : std::to_string(instant - start); };
  for (std::size_t i = 0; i < history.tries.size(); ++i) {
    const auto& each = history.tries[i];
    if (each.operation != operation) continue;
    std::cout << "  try " << i << " to server " << each.server << ": sent " << time(each.sent_at) << ", answered "
              << time(each.answered_at) << " with " << each.status << " "
              << (each.code.empty() ? concat("execution ", each.execution) : each.code)
              << (each.is_replayed ? ", replayed\n" : "\n");
  }
  for (std::size_t i = 0; i < history.executions.size(); ++i) {
    const auto& each = history.executions[i];
    if (each.operation != operation) continue;
    std::cout << "  execution " << i << " of try " << each.try_index << ": from " << time(each.began_at) << " to "
              << time(each.ended_at) << ", " << each.status << (each.misbehaved ? ", misbehaved\n" : "\n");
  }
  std::cout << "  faults:";
  for (const auto& fault : history.faults) std::cout << " " << fault.kind << " at " << time(fault.began_at) << ",";
  std::cout << " in microseconds\n";
}

class Totals {
 public:
  void add(const History& history) {
    counts_["operations"] += history.operations.size();
    counts_["faults"] += history.faults.size();
    counts_["requests"] += history.tries.size();
    std::vector<bool> has_run(history.operations.size());
    for (const auto& each : history.executions) has_run[each.operation] = true;
    counts_["first runs"] += std::ranges::count(has_run, true);
    for (const auto& fault : history.faults) ++faults_[fault.kind];
    for (const auto& each : history.tries) ++answers_[name_of_answer(each)];
    hash_ = (hash_ * 31) + hash_of(history);
  }

  void print() const {
    for (const auto* group : {&counts_, &faults_, &answers_}) {
      std::string line;
      for (const auto& [name, count] : *group) append(line, line.empty() ? "" : ", ", count, " ", name);
      std::cout << line << "\n";
    }
    std::cout << "The history's hash is " << hash_ << ".\n";
  }

 private:
  static std::string name_of_answer(const Try& each) {
    if (each.answered_at == never) return "unanswered";
    if (!each.code.empty()) return each.code;
    return each.is_replayed ? "replayed" : "answered";
  }

  std::map<std::string, std::size_t> counts_;
  std::map<std::string, std::size_t> faults_;
  std::map<std::string, std::size_t> answers_;
  std::size_t hash_ = 0;
};

bool run_seeds(const Options& options, Plant plant) {
  Totals totals;
  bool holds = true;
  for (auto seed = options.seed; seed < options.seed + options.runs; ++seed) {
    const auto history = run(seed, plant);
    const auto violations = audit(history);
    totals.add(history);
    if (violations.empty()) continue;
    holds = false;
    const auto& first = violations.front();
    std::cout << "Seed " << seed << " breaks " << first.promise << " in operation " << first.operation << ", and has "
              << violations.size() << " violations in all.\n";
    print_story(history, first.operation);
    std::cout.flush();
  }
  totals.print();
  std::cout << (holds ? "No violation.\n" : "A promise was broken.\n");
  return holds;
}

/// Tries one seed after the other, for at most a minute.
bool is_caught(const PlantInfo& info, std::uint64_t first_seed) {
  const auto began = WallClock::now();
  for (auto seed = first_seed; WallClock::now() - began < std::chrono::minutes{1}; ++seed) {
    if (std::ranges::count(audit(run(seed, info.plant)), info.breaks, &Violation::promise) == 0) continue;
    const auto took = std::chrono::duration_cast<std::chrono::milliseconds>(WallClock::now() - began);
    std::cout << info.name << " breaks " << info.breaks << ", as it should: seed " << seed << ", after " << took.count()
              << " ms.\n";
    return true;
  }
  std::cout << info.name << " was not caught.\n";
  return false;
}

bool check_simulator(std::uint64_t seed) {
  const auto first = hash_of(run(seed, Plant::none));
  const bool replays = hash_of(run(seed, Plant::none)) == first;
  std::cout << (replays ? "A seed replays its run exactly.\n" : "One seed gave two different runs.\n");
  const auto caught = std::ranges::count_if(all_plants, [&](const PlantInfo& info) { return is_caught(info, seed); });
  return replays && caught == std::ssize(all_plants);
}

}  // namespace
}  // namespace semel::simulation

// NOLINTNEXTLINE(bugprone-exception-escape): a failure of the simulator itself is best seen where it was thrown.
int main(int count, char** arguments) {
  using namespace semel::simulation;
  Options options;
  std::vector<std::string> plant_names;
  plant_names.reserve(all_plants.size());
  for (const auto& info : all_plants) plant_names.emplace_back(info.name);
  CLI::App app("Runs Semel on simulated time and a simulated network, with faults, and audits what happened.");
  app.add_option("--seed", options.seed, "The first seed");
  app.add_option("--runs", options.runs, "How many seeds to run, each with 10,000 operations");
  app.add_option("--plant", options.plant, "A fault to plant")->check(CLI::IsMember(plant_names));
  app.add_flag("--self-check", options.checks_itself, "Check that a seed replays, and that every plant is caught");
  app.add_flag("--verbose", options.verbose, "Show Semel's log");
  CLI11_PARSE(app, count, arguments);

  if (!options.verbose) semel::log::silence();
  const auto* info = std::ranges::find(all_plants, options.plant, &PlantInfo::name);
  const auto plant = info != all_plants.end() ? info->plant : Plant::none;
  const bool passed = options.checks_itself ? check_simulator(options.seed) : run_seeds(options, plant);
  return passed ? 0 : 1;
}
