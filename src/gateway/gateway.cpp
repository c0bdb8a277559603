#include "gateway/gateway.hpp"

#include "gateway/metering.hpp"
#include "gateway/phases.hpp"
#include "gateway/reply.hpp"

namespace semel::gateway {

Gateway::Gateway(http::Loop& loop, ledger::KeyLedger& ledger, std::atomic<std::size_t>& buffered_bytes,
                 std::shared_ptr<const Plan> plan)
    : services_{loop, http::Upstreams(loop), LedgerQueue(ledger, loop), buffered_bytes} {
  use(std::move(plan));
}

void Gateway::use(std::shared_ptr<const Plan> plan) {
  // Each request copies the pointer. A count of this thread's own keeps that off a cache line that all threads write.
  const auto holder = std::make_shared<std::shared_ptr<const Plan>>(std::move(plan));
  plan_ = {holder, holder->get()};
}

http::Task<> Gateway::handle(http::Exchange& exchange) {
  Request request{exchange, exchange.request(), services_, plan_};
  const Time started = plan_->access_log ? steady_clock().now() : Time{};
  Admission admission;

  Refusal refusal = find_route(request);
  const bool is_webhook = !refusal && request.route_settings().webhook;
  const auto metering = refusal || is_webhook ? nullptr : Metering::of(request);
  if (is_webhook) {
    refusal = co_await accept_webhook(request, admission);
  } else if (!refusal) {
    co_await identify(request);
    // A stranger's body is not read and takes nothing from a budget, but still counts against the limits.
    if (metering && !require_identity(request)) refusal = co_await metering->read_call();
    if (!refusal) refusal = co_await apply_limits(request, request.route_settings().limits, admission);
    if (!refusal) refusal = require_identity(request);
    if (!refusal) {
      auto forwarding = is_keyed(request) ? forward_once(request) : forward(request);
      refusal = co_await forwarding;
    }
  }
  if (refusal) send_problem(request, *refusal);
  write_access_log(request, started);
}

void Gateway::refuse(http::Exchange& exchange, const http::Fault& fault) {
  Request request{exchange, exchange.request(), services_, plan_, exchange.client().address};
  send_problem(request, problem_for(fault));
  write_access_log(request, steady_clock().now());
}

}  // namespace semel::gateway
