#include "semel/relay.hpp"

#include "io/system/platform.hpp"
#include "ledger/checks.hpp"
#include "relay/engine.hpp"

namespace semel {

Result<Relay> Relay::start(Ledger ledger, const std::vector<Destination>& destinations) {
  relay::Targets targets;
  http::Origins origins;
  for (const auto& destination : destinations) {
    if (auto valid = guarded([&] { ledger::check_destination(destination.name); }); !valid) return valid.error();
    auto target = relay::Target::make(destination, std::nullopt, origins);
    if (!target) return target.error();
    targets.push_back(std::move(*target));
  }
  return Relay(std::make_unique<relay::Engine>(io::system_platform(), std::move(ledger), std::move(targets)));
}

Relay::Relay(std::unique_ptr<relay::Engine> engine) : engine_(std::move(engine)) {}
Relay::Relay(Relay&& other) noexcept = default;
Relay& Relay::operator=(Relay&& other) noexcept = default;

Relay::~Relay() {
  if (!engine_) return;
  engine_->drain();
  engine_->await_drained();
}

}  // namespace semel
