#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "gateway/bodies/held_body.hpp"
#include "gateway/ledger_queue.hpp"
#include "gateway/limits/charges.hpp"
#include "gateway/plan.hpp"
#include "gateway/responses/problem.hpp"
#include "http/proxy.hpp"
#include "io/offload.hpp"

namespace semel::gateway {

/// What the requests of one thread share.
struct Services {
  io::Loop& loop;
  http::Client client;
  LedgerQueue ledger;
  http::Downstreams downstreams;
  /// For work whose time grows with a body.
  io::Offload offload{loop};
  std::size_t awaited_late_replies = 0;

  http::Capacity& capacity() const { return downstreams.capacity(); }
};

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

/// Lets a phase see and change what passes between the client and the upstream.
class Filter : public http::BodyFilter {
 public:
  /// The request is about to be sent.
  virtual void on_request(http::RequestHead& head) = 0;
  virtual void on_response(http::ResponseHead& head) = 0;
};

/// What the phases have found out about a request.
struct Request {
  http::ServerStream& stream;
  const http::RequestHead& head;
  Services& services;
  std::shared_ptr<const Plan> plan;
  /// Another proxy has the request, and only asks whether it may pass.
  bool is_forward_auth = false;

  Address client;
  bool via_trusted_proxy = false;
  bool is_preflight = false;
  const Route* route = nullptr;
  rules::Segments segments;
  Identity identity;
  /// Whose share of connections, memory and the ledger it uses.
  CallerHash caller = 0;
  /// Its place among the requests under way.
  FairShare::Hold place;
  Charges charges;
  /// Set once a phase has needed the whole body.
  std::optional<HeldBody> body;
  /// Set for a call to an LLM.
  std::optional<LlmProvider> llm_provider;
  Filter* filter = nullptr;

  // For the access log.
  std::string_view outcome = "forwarded";
  std::string key;
  std::string differs;

  const config::Settings& settings() const { return plan->settings; }
  const config::RouteSettings& route_settings() const { return *route->settings; }
};

/// Reads the whole body into `request.body`, unless it is there already, and refuses one of over `max_bytes`.
io::Task<Refusal> hold_body(Request& request, std::size_t max_bytes);

/// Awaits work whose time grows with the body that the request holds. For a large one it runs off the loop, so that the
/// other requests go on.
template <class Work>
io::Task<> work_on_body(Request& request, const Work& work) {
  // About a millisecond of parsing.
  constexpr std::size_t max_bytes_on_loop = std::size_t{256} << 10;
  if (request.body->bytes.size() <= max_bytes_on_loop) {
    work();
  } else {
    co_await request.services.offload.run(work);
  }
}

}  // namespace semel::gateway
