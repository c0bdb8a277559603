#pragma once

#include <map>
#include <memory>

#include "gateway/request.hpp"
#include "gateway/sizing.hpp"
#include "gateway/telemetry/traffic.hpp"
#include "http/server.hpp"

namespace semel::gateway {

/// What all threads' gateways use together.
struct Common {
  Common(ledger::KeyLedger& keys, const Sizing& shares, const Platform& platform)
      : ledger(keys), sizing(shares), capacity(shares.threads, shares.spare_connections, platform.random_number()) {}

  ledger::KeyLedger& ledger;
  const Sizing sizing;
  http::Capacity capacity;
  Traffic traffic;
};

/// Handles one thread's requests.
class Gateway final : public http::Handler {
 public:
  /// `capacity` is that of the listener whose connections it gets.
  Gateway(io::Loop& loop, Common& common, http::Capacity& capacity, std::shared_ptr<const Plan> plan);

  http::Downstreams& downstreams() { return services_.downstreams; }
  io::Offload& offload() { return services_.offload; }

  void use(std::shared_ptr<const Plan> plan);
  const std::shared_ptr<const Plan>& plan() const { return plan_; }

  const http::ServerOptions& options() const override { return plan_->server; }
  io::Task<> handle(http::ServerStream& stream) override;
  void refuse(http::ServerStream& stream, const http::Fault& fault) override;

  /// Forward authentication: applies the limits to a request that another proxy has, and answers 200 or the refusal.
  /// nginx takes no other refusal than 403.
  io::Task<> authorize(http::ServerStream& stream, const http::RequestHead& original, bool refuses_with_403);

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
