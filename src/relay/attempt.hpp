#pragma once

#include "ledger/outbox.hpp"
#include "relay/target.hpp"

namespace semel::relay {

struct Reply {
  /// 0 if none came.
  int status = 0;
  Duration retry_after{};
  /// The recipient already had the message.
  bool duplicate = false;
  /// The cause of a failure, or the start of its body. Printable.
  std::string error;
};

/// Sends the message once, signed afresh, within the target's time-out. It follows no redirect.
http::Task<Reply> attempt(http::Upstreams& upstreams, http::Signal& signal, const Target& target,
                          const ledger::Delivery& delivery);

}  // namespace semel::relay
