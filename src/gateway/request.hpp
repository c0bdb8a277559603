#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "gateway/ledger_queue.hpp"
#include "gateway/plan.hpp"
#include "http/clients.hpp"

namespace semel::gateway {

/// What the requests of one thread share.
struct Services {
  http::Loop& loop;
  http::Upstreams upstreams;
  LedgerQueue ledger;
  http::Clients clients;
  std::size_t awaited_late_replies = 0;
};

/// A reply of Semel's own.
struct Problem {
  enum class Retry : std::uint8_t { unspecified, later, never };

  int status = 0;
  std::string_view code;
  std::string detail;
  Retry retry = Retry::unspecified;
  std::int64_t retry_after_seconds = 1;
  /// The items of `violated-policies`, as JSON.
  std::string violated;
  /// The methods that a 405 names.
  std::string allow;
};

/// What a phase gives when it ends the request with a problem.
using Refusal = std::optional<Problem>;

struct Identity {
  /// Scopes idempotency keys. Empty if no source gave one.
  std::string principal;
  std::string tenant;
  /// Only a verified principal is a limit's `caller`.
  bool verified = false;
  /// The principal stands for an API key that nobody has verified, which an application's users may all share.
  bool may_be_shared = false;
  /// With a principal that is not verified, the credentials besides it. They may be what tells two people apart.
  std::string other_credentials;
  /// The tenant under which 0.1 kept this caller's keys, if that was another.
  std::optional<std::string> former_tenant;
  /// Set if the request's credentials failed verification.
  Refusal failure;
};

/// The limits' part of the reply's head.
struct Standing {
  std::string fields;
  /// Where the X-RateLimit fields start in `fields`, and what they say remains.
  std::size_t legacy_from = 0;
  std::int64_t remaining = INT64_MAX;
};

class Metering;

/// What the phases have found out about a request.
struct Request {
  http::Exchange& exchange;
  const http::Head& head;
  Services& services;
  std::shared_ptr<const Plan> plan;

  Address client;
  bool via_trusted_proxy = false;
  bool preflight = false;
  /// Another proxy has the request, and only asks whether it may pass.
  bool only_asked = false;
  const Route* route = nullptr;
  rules::Segments segments;
  Identity identity;
  /// Whose share of connections, memory and the ledger it uses.
  CallerHash caller = 0;
  /// Its place among the requests under way.
  FairShare::Hold place;
  Standing standing;
  /// Set if the body has been read already. Whoever sends it takes it.
  std::string* whole_body = nullptr;
  /// Set for a call to an LLM.
  Metering* metering = nullptr;

  // For the access log.
  std::string_view outcome = "forwarded";
  std::string key;
  std::string differs;
  std::string shadow_refusals;

  const config::Settings& settings() const { return plan->settings; }
  const config::RouteSettings& route_settings() const { return *route->settings; }
};

}  // namespace semel::gateway
