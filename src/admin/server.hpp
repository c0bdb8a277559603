#pragma once

#include "admin/watch.hpp"
#include "ledger/store.hpp"

namespace semel::admin {

/// What the admin listener needs in order to act: its token, and connections of its own to the ledger.
struct Access {
  static Result<Access> open(const config::AdminSettings& settings, const ledger::Store& store);

  std::string token;
  std::unique_ptr<ledger::KeyStore> keys;
  Ledger ledger;
};

/// The admin listener, with an event loop on one thread and the ledger on another. One thread controls it.
class Server final : http::Handler {
 public:
  /// The platform and `common` have to outlive it.
  Server(const Platform& platform, std::shared_ptr<const gateway::Plan> plan, gateway::Common& common, Access access);
  ~Server() override;
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;

  Result<> start();
  const HostPort& address() const { return address_; }
  void use(std::shared_ptr<const gateway::Plan> plan);
  /// /readyz fails from now on.
  void begin_draining() { draining_ = true; }

 private:
  const http::ServerOptions& options() const override { return options_; }
  io::Task<> handle(http::ServerStream& stream) override;
  void refuse(http::ServerStream& stream, const http::Fault& fault) override;

  bool answer_without_token(http::ServerStream& stream) const;
  io::Task<> send_metrics(http::ServerStream& stream);
  bool has_token(const http::RequestHead& head) const;
  io::Task<gateway::Refusal> answer_call(http::ServerStream& stream);
  io::Detached keep_time();
  io::Detached keep_sampling();

  /// Apart from the gateway's, so that an operator can act while that is used up.
  http::Capacity capacity_;
  io::Loop loop_;
  http::ServerOptions options_{.client_timeout = std::chrono::seconds{30}, .idle_timeout = std::chrono::seconds{75}};
  gateway::Gateway gateway_;
  Watch watch_;
  HostPort address_;
  io::Listener listener_;
  std::size_t scrapes_ = 0;
  std::size_t calls_on_ledger_ = 0;
  std::atomic<bool> draining_{false};
  /// Its connections are used only through `on_ledger_`.
  Access access_;
  io::Offload on_ledger_{loop_};
};

}  // namespace semel::admin
