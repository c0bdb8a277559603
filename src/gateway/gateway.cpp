#include "gateway/gateway.hpp"

#include "gateway/limits/rate_limit_headers.hpp"
#include "gateway/llm/metering.hpp"
#include "gateway/phases.hpp"
#include "gateway/responses/respond.hpp"

namespace semel::gateway {
namespace {

io::Task<Refusal> run_phases(Request& request, Metering& metering) {
  if (auto refusal = find_route(request)) co_return std::move(refusal);
  if (request.route_settings().webhook && !request.is_forward_auth) co_return co_await accept_webhook(request);
  co_await identify(request);
  if (auto refusal = take_place(request)) co_return std::move(refusal);
  if (auto refusal = co_await metering.read_call()) co_return std::move(refusal);

  add_limits(request, request.route_settings().limits);
  metering.reserve_tokens();
  if (auto refusal = co_await admit(request)) co_return std::move(refusal);
  if (auto refusal = require_identity(request)) co_return std::move(refusal);
  metering.begin();

  if (request.is_forward_auth) co_return std::nullopt;
  if (is_keyed(request)) co_return co_await forward_once(request);
  co_return co_await forward(request);
}

}  // namespace

Gateway::Gateway(io::Loop& loop, Common& common, http::Capacity& capacity, std::shared_ptr<const Plan> plan)
    : services_{loop, http::Client(loop, common.sizing.idle_upstream_connections), LedgerQueue(common.ledger, loop),
                http::Downstreams(loop, capacity)},
      tally_(common.traffic.add_tally()) {
  use(std::move(plan));
}

void Gateway::use(std::shared_ptr<const Plan> plan) {
  // Each request copies the pointer. A count of this thread's own keeps that off a cache line that all threads write.
  const auto holder = std::make_shared<std::shared_ptr<const Plan>>(std::move(plan));
  plan_ = {holder, holder->get()};
}

io::Task<> Gateway::handle(http::ServerStream& stream) {
  const Time started = start_time();
  Request request{stream, stream.request(), services_, plan_};
  Metering metering(request);
  const auto refusal = co_await run_phases(request, metering);
  if (refusal) send_problem(request, *refusal);
  metering.settle();
  record(request, started);
}

void Gateway::refuse(http::ServerStream& stream, const http::Fault& fault) {
  Request request{.stream = stream,
                  .head = stream.request(),
                  .services = services_,
                  .plan = plan_,
                  .client = stream.peer().address};
  send_problem(request, problem_for(fault));
  record(request, start_time());
}

io::Task<> Gateway::authorize(http::ServerStream& stream, const http::RequestHead& original, bool refuses_with_403) {
  const Time started = start_time();
  Request request{.stream = stream,
                  .head = original,
                  .services = services_,
                  .plan = plan_,
                  .is_forward_auth = true,
                  .outcome = "allowed"};
  Metering metering(request);
  auto refusal = co_await run_phases(request, metering);
  if (refusal) {
    if (refuses_with_403 && refusal->status != 401 && refusal->status < 500) refusal->status = 403;
    send_problem(request, *refusal);
  } else {
    http::ResponseHead allowed{200};
    add_rate_limit_headers(allowed.headers, request);
    stream.respond(std::move(allowed), {});
  }
  record(request, started);
}

Time Gateway::start_time() const { return plan_->access_log || plan_->settings.admin ? services_.loop.now() : Time{}; }

void Gateway::record(const Request& request, Time started) {
  write_access_log(request, started);
  if (!request.settings().admin) return;
  tally_.count(request);
  const auto& route = (request.route != nullptr ? request.route_settings() : request.settings().unmatched).match;
  auto& [durations, outcomes] = counts_[route];
  if (durations == nullptr) durations = &request_durations(route);
  durations->observe(services_.loop.now() - started);
  auto known = std::ranges::find(outcomes, request.outcome, [](const auto& each) { return each.first; });
  if (known == outcomes.end()) known = outcomes.emplace(known, request.outcome, &request_count(route, request.outcome));
  known->second->add();
}

}  // namespace semel::gateway
