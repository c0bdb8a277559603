#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "semel/ledger.hpp"
#include "semel/limiter.hpp"

namespace semel {

namespace relay {
class Engine;
}  // namespace relay

/// Where the messages of one name go.
struct Destination {
  std::string name;
  std::string url;
  /// "whsec_" and base64. Each signs every message, so that one can be replaced while the other is in use.
  std::vector<std::string> secrets{};
  std::vector<std::pair<std::string, std::string>> headers{};
  /// The pause after each failed attempt. After the last, a message is a dead letter.
  std::vector<Duration> retry{std::chrono::seconds{5}, std::chrono::minutes{5}, std::chrono::minutes{30},
                              std::chrono::hours{2},   std::chrono::hours{5},   std::chrono::hours{10},
                              std::chrono::hours{14},  std::chrono::hours{20},  std::chrono::hours{24}};
  /// For a whole attempt.
  Duration timeout = std::chrono::seconds{15};
  /// How soon another relay takes over from one that died. It is renewed, so attempts may take longer.
  Duration lease = std::chrono::seconds{10};
  /// For each relay.
  int concurrency = 64;
  /// Each attempt waits until it can charge every limiter, under the key that goes with it.
  std::vector<std::pair<std::shared_ptr<Limiter>, std::string>> limits{};
  /// A PEM file of authorities; empty for the system's.
  std::string ca_file{};
};

/// Delivers the outbox from two threads of its own. Any number of relays may share a ledger.
class Relay {
 public:
  /// Give it a ledger from `open`, whose connection nothing else uses. It does not block.
  static Result<Relay> start(Ledger ledger, const std::vector<Destination>& destinations);

  /// Blocks until the attempts under way have ended.
  ~Relay();
  Relay(Relay&& other) noexcept;
  Relay& operator=(Relay&& other) noexcept;

 private:
  explicit Relay(std::unique_ptr<relay::Engine> engine);

  std::unique_ptr<relay::Engine> engine_;
};

}  // namespace semel
