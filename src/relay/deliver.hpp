#pragma once

#include "http/client.hpp"
#include "ledger/outbox.hpp"
#include "relay/target.hpp"

namespace semel::relay {

struct DeliveryResult {
  /// 0 if no response came.
  int status = 0;
  Duration retry_after{};
  /// The recipient already had the message.
  bool duplicate = false;
  /// The cause of a failure, or the start of its body. Printable.
  std::string error;
};

/// Sends the message once, signed afresh, within the target's time-out. It follows no redirect.
io::Task<DeliveryResult> deliver(http::Client& client, io::Signal& signal, const Target& target,
                                 const ledger::Delivery& delivery);

}  // namespace semel::relay
