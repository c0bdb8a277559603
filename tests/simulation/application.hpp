#pragma once

#include "http/server.hpp"
#include "simulation/scenario.hpp"

namespace semel::simulation {

/// The API behind the gateways, which also gets the webhooks and the outbox's messages. It de-duplicates nothing, and
/// writes every request that it gets into the history.
class Application final : http::Handler {
 public:
  Application(World& world, const Scenario& scenario, History& history);
  ~Application() override;
  Application(const Application&) = delete;
  Application& operator=(const Application&) = delete;

  Machine& machine() { return machine_; }
  /// From now on it answers every request well.
  void behave() { behaves_ = true; }

 private:
  enum class Conduct : std::uint8_t { succeeds, streams, refuses, fails, stalls, hangs_up, breaks_off };

  const http::ServerOptions& options() const override { return options_; }
  io::Task<> handle(http::ServerStream& stream) override;
  void refuse(http::ServerStream& /*stream*/, const http::Fault& /*fault*/) override {}

  Conduct choose_conduct();
  std::size_t begin_execution(const http::RequestHead& head, const std::string& body, Conduct conduct);
  io::Task<> respond(http::ServerStream& stream, std::size_t execution, Conduct conduct);

  World& world_;
  const Scenario& scenario_;
  History& history_;
  bool behaves_ = false;
  Machine machine_{world_, application_address()};
  http::ServerOptions options_;
  http::Capacity capacity_{1, 1'024, 1};
  io::Loop loop_{machine_.platform()};
  http::Downstreams downstreams_{loop_, capacity_};
  io::Listener listener_;
};

}  // namespace semel::simulation
