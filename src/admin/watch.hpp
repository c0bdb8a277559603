#pragma once

#include <boost/json/value.hpp>
#include <deque>

#include "gateway/gateway.hpp"
#include "ledger/outbox.hpp"

namespace semel::admin {

/// What it takes the stores to tell.
struct Sample {
  /// It blocks. With `writes`, a ledger that can only be read is not up.
  static Sample take(const gateway::Plan& plan, ledger::KeyStore& keys, Ledger& ledger, bool writes);

  bool ledger_up = false;
  std::int64_t unknown_keys = 0;
  std::int64_t sold_out = 0;
  /// With every destination of the settings.
  std::vector<ledger::Backlog> backlogs;
  std::map<std::string, std::vector<Budget::Balance>> budgets;
};

/// The state of the whole, for the console and for Prometheus. Asking never waits for a store. It belongs to one
/// thread.
class Watch {
 public:
  explicit Watch(gateway::Common& common) : common_(common) {}

  /// Once a second.
  void tick();
  /// While the ledger is down, its last figures stay.
  void use(Sample sample);

  boost::json::value overview(const gateway::Plan& plan, bool draining) const;
  std::shared_ptr<const Sample> sample() const { return sample_; }
  /// Any thread may call this one.
  std::string metrics_text(const gateway::Plan& plan, const Sample& sample) const;

 private:
  bool ledger_is_up(const Sample& sample) const;

  gateway::Common& common_;
  std::shared_ptr<const Sample> sample_ = std::make_shared<Sample>();
  std::deque<gateway::Traffic::Totals> history_{gateway::Traffic::Totals{}};
  std::int64_t ticks_ = 0;
};

bool is_configured(const gateway::Plan& plan, const std::string& destination);

}  // namespace semel::admin
