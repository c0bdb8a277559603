#include "gateway/gateway.hpp"

#include "gateway/metering.hpp"
#include "gateway/phases.hpp"
#include "gateway/reply.hpp"

namespace semel::gateway {

Gateway::Gateway(http::Loop& loop, Common& common, http::Capacity& capacity, std::shared_ptr<const Plan> plan)
    : services_{loop, http::Upstreams(loop, common.sizing.idle_upstream_connections), LedgerQueue(common.ledger, loop),
                http::Clients(loop, capacity)},
      tally_(common.traffic.add_tally()) {
  use(std::move(plan));
}

void Gateway::use(std::shared_ptr<const Plan> plan) {
  // Each request copies the pointer. A count of this thread's own keeps that off a cache line that all threads write.
  const auto holder = std::make_shared<std::shared_ptr<const Plan>>(std::move(plan));
  plan_ = {holder, holder->get()};
}

http::Task<> Gateway::handle(http::Exchange& exchange) {
  Request request{exchange, exchange.request(), services_, plan_};
  const Time started = start_time();
  Admission admission;

  Refusal refusal = find_route(request);
  const bool is_webhook = !refusal && request.route_settings().webhook;
  if (!refusal && !is_webhook) co_await identify(request);
  if (!refusal) refusal = take_place(request);
  const auto metering = refusal || is_webhook ? nullptr : Metering::of(request);
  if (is_webhook && !refusal) {
    refusal = co_await accept_webhook(request, admission);
  } else if (!refusal) {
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
  record(request, started);
}

void Gateway::refuse(http::Exchange& exchange, const http::Fault& fault) {
  Request request{exchange, exchange.request(), services_, plan_, exchange.client().address};
  send_problem(request, problem_for(fault));
  record(request, start_time());
}

http::Task<> Gateway::judge(http::Exchange& exchange, const http::Head& original, bool forbids) {
  Request request{.exchange = exchange,
                  .head = original,
                  .services = services_,
                  .plan = plan_,
                  .only_asked = true,
                  .outcome = "allowed"};
  const Time started = start_time();
  Admission admission;
  Refusal refusal = find_route(request);
  if (!refusal) co_await identify(request);
  if (!refusal) refusal = co_await apply_limits(request, request.route_settings().limits, admission);
  if (!refusal) refusal = require_identity(request);
  if (refusal) {
    if (forbids && refusal->status != 401 && refusal->status < 500) refusal->status = 403;
    send_problem(request, *refusal);
  } else {
    exchange.begin_reply(200, "OK") += request.standing.fields;
    exchange.end_with({});
  }
  record(request, started);
}

Time Gateway::start_time() const { return plan_->access_log || plan_->settings.admin ? steady_clock().now() : Time{}; }

void Gateway::record(const Request& request, Time started) {
  write_access_log(request, started);
  if (!request.settings().admin) return;
  tally_.count(request);
  const auto& route = (request.route != nullptr ? request.route_settings() : request.settings().unmatched).match;
  auto& [durations, outcomes] = counts_[route];
  if (durations == nullptr) durations = &request_durations(route);
  durations->observe(steady_clock().now() - started);
  auto known = std::ranges::find(outcomes, request.outcome, [](const auto& each) { return each.first; });
  if (known == outcomes.end()) known = outcomes.emplace(known, request.outcome, &request_count(route, request.outcome));
  known->second->add();
}

}  // namespace semel::gateway
