#pragma once

#include <memory>

#include "gateway/request.hpp"
#include "http/server.hpp"

namespace semel::gateway {

/// Handles one thread's requests.
class Gateway final : public http::Handler {
 public:
  Gateway(http::Loop& loop, ledger::KeyLedger& ledger, std::atomic<std::size_t>& buffered_bytes,
          std::shared_ptr<const Plan> plan);

  void use(std::shared_ptr<const Plan> plan);
  const Plan& plan() const { return *plan_; }

  const http::ServerOptions& options() const override { return plan_->server; }
  http::Task<> handle(http::Exchange& exchange) override;
  void refuse(http::Exchange& exchange, const http::Fault& fault) override;

 private:
  Services services_;
  std::shared_ptr<const Plan> plan_;
};

}  // namespace semel::gateway
