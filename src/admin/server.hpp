#pragma once

#include <thread>

#include "admin/watch.hpp"
#include "ledger/store.hpp"
#include "semel/batcher.hpp"

namespace semel::admin {

/// The admin listener, with an event loop on one thread and the ledger on another. One thread controls it.
class Server final : http::Handler {
 public:
  /// `common` has to outlive it.
  static Result<std::unique_ptr<Server>> start(std::shared_ptr<const gateway::Plan> plan, gateway::Common& common,
                                               const ledger::Store& store);

  Server(std::shared_ptr<const gateway::Plan> plan, gateway::Common& common, std::string token,
         std::unique_ptr<ledger::KeyStore> keys, Ledger ledger);
  ~Server() override;
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;

  const HostPort& address() const { return address_; }
  void use(std::shared_ptr<const gateway::Plan> plan);
  /// /readyz fails from now on.
  void begin_draining() { draining_ = true; }

 private:
  const http::ServerOptions& options() const override { return options_; }
  http::Task<> handle(http::Exchange& exchange) override;
  void refuse(http::Exchange& exchange, const http::Fault& fault) override;

  bool answer_without_token(http::Exchange& exchange) const;
  http::Task<> send_metrics(http::Exchange& exchange);
  bool has_token(const http::Head& head) const;
  http::Task<gateway::Refusal> answer_call(http::Exchange& exchange);
  http::Detached keep_time();
  http::Detached keep_sampling();

  /// Apart from the gateway's, so that an operator can act while that is used up.
  http::Capacity capacity_;
  http::Loop loop_{&capacity_.memory};
  http::ServerOptions options_{.client_timeout = std::chrono::seconds{30}, .idle_timeout = std::chrono::seconds{75}};
  gateway::Gateway gateway_;
  Watch watch_;
  std::string token_;
  HostPort address_;
  std::unique_ptr<http::Listener> listener_;
  std::size_t scrapes_ = 0;
  std::size_t calls_on_ledger_ = 0;
  std::atomic<bool> draining_{false};
  /// Used on the ledger's thread.
  std::unique_ptr<ledger::KeyStore> keys_;
  Batcher ledger_;
  std::jthread thread_;
};

}  // namespace semel::admin
