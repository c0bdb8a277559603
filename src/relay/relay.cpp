#include "semel/relay.hpp"

#include "ledger/checks.hpp"
#include "relay/service.hpp"

namespace semel {

Result<Relay> Relay::start(Ledger ledger, const std::vector<Destination>& destinations) {
  relay::Targets targets;
  http::Origins origins;
  for (const auto& destination : destinations) {
    if (auto valid = ledger::guarded([&] { ledger::check_destination(destination.name); }); !valid)
      return valid.error();
    auto target = relay::Target::make(destination, std::nullopt, origins);
    if (!target) return target.error();
    targets.push_back(std::move(*target));
  }
  return Relay(std::make_unique<relay::Service>(std::move(ledger), std::move(targets)));
}

Relay::Relay(std::unique_ptr<relay::Service> service) : service_(std::move(service)) {}
Relay::Relay(Relay&& other) noexcept = default;
Relay& Relay::operator=(Relay&& other) noexcept = default;

Relay::~Relay() {
  if (!service_) return;
  service_->drain();
  service_->await_drained();
}

}  // namespace semel
