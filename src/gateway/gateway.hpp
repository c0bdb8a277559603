#pragma once

#include <map>
#include <memory>

#include "gateway/request.hpp"
#include "gateway/sizing.hpp"
#include "gateway/traffic.hpp"
#include "http/server.hpp"

namespace semel::gateway {

/// What all threads' gateways use together.
struct Common {
  ledger::KeyLedger& ledger;
  const Sizing sizing;
  http::Capacity capacity{sizing.threads, sizing.spare_connections};
  Traffic traffic;
};

/// Handles one thread's requests.
class Gateway final : public http::Handler {
 public:
  /// `capacity` is that of the listener whose connections it gets.
  Gateway(http::Loop& loop, Common& common, http::Capacity& capacity, std::shared_ptr<const Plan> plan);

  http::Clients& clients() { return services_.clients; }

  void use(std::shared_ptr<const Plan> plan);
  const std::shared_ptr<const Plan>& plan() const { return plan_; }

  const http::ServerOptions& options() const override { return plan_->server; }
  http::Task<> handle(http::Exchange& exchange) override;
  void refuse(http::Exchange& exchange, const http::Fault& fault) override;

  /// Applies the limits to a request that another proxy has, and answers 200 or the refusal. With `forbids`, a
  /// refusal's status is 403, which is all that nginx takes.
  http::Task<> judge(http::Exchange& exchange, const http::Head& original, bool forbids);

 private:
  struct RouteCounts {
    metrics::Series* durations = nullptr;
    std::vector<std::pair<std::string_view, metrics::Series*>> outcomes;
  };

  Time start_time() const;
  void record(const Request& request, Time started);

  Services services_;
  Traffic::Tally& tally_;
  std::shared_ptr<const Plan> plan_;
  /// By a route's `match`.
  std::map<std::string, RouteCounts> counts_;
};

}  // namespace semel::gateway
