#include "admin/server.hpp"

#include <boost/json/serialize.hpp>

#include "admin/api.hpp"
#include "admin/limits.hpp"
#include "admin/token.hpp"
#include "embedded/admin_files.hpp"
#include "gateway/reply.hpp"
#include "gateway/whole_body.hpp"
#include "ledger/failure.hpp"
#include "relay/on_ledger.hpp"

namespace semel::admin {
namespace {

using gateway::Problem;
using gateway::Refusal;

constexpr std::size_t max_waiting_scrapes = 16;
constexpr std::size_t max_calls_on_ledger = 64;
constexpr std::size_t max_admin_body_bytes = std::size_t{16} << 20;
constexpr std::int64_t max_admin_buffered_bytes = std::int64_t{64} << 20;
/// While the ledger is up, only every so many samples write to it.
constexpr int samples_for_each_probe = 5;
constexpr Duration sample_interval = std::chrono::seconds{1};

void send(http::Exchange& exchange, int status, std::string_view type, std::string_view body) {
  append(exchange.begin_reply(status, http::reason_for(status)), "Content-Type: ", type,
         "\r\nCache-Control: no-store\r\nX-Content-Type-Options: nosniff\r\nReferrer-Policy: no-referrer\r\n"
         "Content-Security-Policy: default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
         "img-src 'self' data:; frame-ancestors 'none'; form-action 'none'; base-uri 'none'\r\n",
         status == 401 ? "WWW-Authenticate: Bearer\r\n" : "");
  exchange.end_with(body);
}

void send(http::Exchange& exchange, const Problem& problem) {
  send(exchange, problem.status, "application/problem+json", problem_json(problem));
}

std::string_view type_of_file(std::string_view name) {
  if (name.ends_with(".html")) return "text/html; charset=utf-8";
  if (name.ends_with(".css")) return "text/css; charset=utf-8";
  return name.ends_with(".json") ? "application/json" : "text/javascript; charset=utf-8";
}

bool send_file(http::Exchange& exchange, std::string_view name) {
  const auto* file = std::ranges::find(embedded::admin_files, name, [](const auto& each) { return each.first; });
  if (file != embedded::admin_files.end()) send(exchange, 200, type_of_file(name), file->second);
  return file != embedded::admin_files.end();
}

Problem problem_of(const Error& error) {
  if (error.kind == Error::Kind::invalid) return {400, "ARGUMENT_INVALID", error.message};
  return error.kind == Error::Kind::conflict ? Problem{409, "CONFLICT", error.message}
                                             : Problem{503, "STORE_UNAVAILABLE", error.message};
}

Problem not_found() { return {404, "NOT_FOUND", "There is no such call or record. /v1/openapi.json lists the calls."}; }

}  // namespace

Result<std::unique_ptr<Server>> Server::start(std::shared_ptr<const gateway::Plan> plan, gateway::Common& common,
                                              const ledger::Store& store) {
  return ledger::guarded([&] {
    using ledger::or_throw;
    const auto settings = *plan->settings.admin;
    constexpr auto user = ledger::Store::User::service;
    auto token = or_throw(load_token(settings));
    auto keys = or_throw(store.open_keys(user));
    auto server = std::make_unique<Server>(std::move(plan), common, std::move(token), std::move(keys),
                                           or_throw(store.open_ledger(user)));
    auto& self = *server;
    const auto serve = [&self](const http::Accepted& accepted) {
      http::serve(self.gateway_.clients(), accepted, self);
    };
    auto listener = http::Listener::open(self.loop_, settings.listen, self.capacity_.reception(serve));
    if (listener) {
      self.listener_ = std::move(*listener);
      self.address_ = self.listener_->address();
    }
    // Also after a failure, so that there is one way to stop.
    self.thread_ = std::jthread([&self] {
      self.keep_time();
      self.keep_sampling();
      self.loop_.run();
    });
    if (!listener) throw ledger::Failure("admin: " + listener.error().message);
    return server;
  });
}

Server::Server(std::shared_ptr<const gateway::Plan> plan, gateway::Common& common, std::string token,
               std::unique_ptr<ledger::KeyStore> keys, Ledger ledger)
    : capacity_(1, common.sizing.admin_connections / 4),
      gateway_(loop_, common, capacity_, std::move(plan)),
      watch_(common),
      token_(std::move(token)),
      keys_(std::move(keys)),
      ledger_(std::move(ledger)) {
  capacity_.max_connections = common.sizing.admin_connections;
  capacity_.memory.set_limit(max_admin_buffered_bytes);
}

Server::~Server() {
  loop_.post([this] {
    listener_.reset();
    loop_.enter(http::Loop::Phase::aborting);
  });
}

void Server::use(std::shared_ptr<const gateway::Plan> plan) {
  loop_.post([this, next = std::move(plan)] { gateway_.use(next); });
}

http::Detached Server::keep_time() {
  http::Signal signal(loop_);
  for (auto next = http::now() + std::chrono::seconds{1}; loop_.phase() == http::Loop::Phase::serving;) {
    if (co_await signal.wait(next)) continue;
    next = std::max(next, http::now() - std::chrono::seconds{1}) + std::chrono::seconds{1};
    watch_.tick();
  }
}

http::Detached Server::keep_sampling() {
  http::Signal signal(loop_);
  for (int until_probe = 0; loop_.phase() == http::Loop::Phase::serving;) {
    const auto began = http::now();
    const auto plan = gateway_.plan();
    Sample sample;
    const std::function<void(Ledger&)> take = [&](Ledger& ledger) {
      sample = Sample::take(*plan, *keys_, ledger, until_probe == 0);
    };
    co_await relay::OnLedger{{}, ledger_, loop_, take};
    until_probe = sample.ledger_up ? (until_probe + 1) % samples_for_each_probe : 0;
    // Counting a large backlog gets a twentieth of the time at most.
    const auto pause = std::chrono::duration_cast<Duration>(http::now() - began) * (sample.ledger_up ? 20 : 0);
    watch_.use(std::move(sample));
    for (const auto until = http::now() + std::clamp(pause, sample_interval, sample_interval * 30);
         co_await signal.wait(until);) {
    }
  }
}

void Server::refuse(http::Exchange& exchange, const http::Fault& fault) { send(exchange, gateway::problem_for(fault)); }

http::Task<> Server::handle(http::Exchange& exchange) {
  const auto& head = exchange.request();
  if ((head.method == "GET" || head.method == "HEAD") && head.path() == "/metrics")
    co_return co_await send_metrics(exchange);
  if (answer_without_token(exchange)) co_return;
  Refusal refusal;
  if (has_token(exchange.request())) {
    refusal = co_await answer_call(exchange);
  } else {
    refusal = Problem{401, "TOKEN_INVALID", "Send the admin token as Authorization: Bearer."};
  }
  if (refusal) send(exchange, *refusal);
}

// Thousands of routes make megabytes of text, so it is written on the loop's second thread, and health checks go on.
http::Task<> Server::send_metrics(http::Exchange& exchange) {
  if (scrapes_ == max_waiting_scrapes) {
    send(exchange, {503, "OVERLOADED", "Too many scrapes are waiting."});
    co_return;
  }
  const auto plan = gateway_.plan();
  const auto sample = watch_.sample();
  std::string text;
  const auto write = [&] { text = watch_.metrics_text(*plan, *sample); };
  ++scrapes_;
  co_await http::Aside(loop_, write);
  --scrapes_;
  send(exchange, 200, "text/plain; version=0.0.4; charset=utf-8", text);
}

bool Server::answer_without_token(http::Exchange& exchange) const {
  const auto& head = exchange.request();
  auto path = head.path();
  if (head.method != "GET" && head.method != "HEAD") return false;
  if (path == "/healthz" || path == "/readyz") {
    const bool fails = path == "/readyz" && draining_;
    send(exchange, fails ? 503 : 200, "text/plain", fails ? "draining\n" : "ok\n");
  } else {
    // The console's files hold no data. It asks for the token, and its calls carry that.
    if (path == "/") path = "/console/index.html";
    return path.starts_with("/console/") && send_file(exchange, path.substr(1));
  }
  return true;
}

bool Server::has_token(const http::Head& head) const {
  const auto same = [](std::string_view given, std::string_view token) {
    return !token.empty() && secrets_equal(bytes_of(sha256({given})), bytes_of(sha256({token})));
  };
  auto value = head.find("Authorization").value;
  const auto bearer = iequals(cut(value, ' '), "Bearer") ? trim(value) : "";
  // In forward authentication, Authorization is the client's, and some proxies can add nothing but a query. A URL gets
  // into logs, so that token opens nothing else.
  const auto& for_limits = gateway_.plan()->settings.admin->limits_token;
  return same(bearer, token_) ||
         (head.path() == "/v1/limits" &&
          (same(percent_decoded(head.find_parameter("token").value), for_limits) || same(bearer, for_limits)));
}

http::Task<Refusal> Server::answer_call(http::Exchange& exchange) {
  const auto& head = exchange.request();
  if (head.method == "GET" && head.path() == "/v1/limits")
    co_return co_await judge_for_proxy(exchange, gateway_, head.find_parameter("refuse").value == "403");
  if (head.method == "GET" && head.path() == "/v1/openapi.json" && send_file(exchange, "openapi.json"))
    co_return std::nullopt;
  if (!head.path().starts_with("/v1/") || head.path() == "/v1/") co_return not_found();

  std::string body;
  gateway::BufferShare share(capacity_, exchange.client().caller);
  if (auto refusal = co_await gateway::read_whole_body(exchange, max_admin_body_bytes, share, body))
    co_return std::move(refusal);
  auto call = ledger::guarded([&] {
    return ApiCall{
        head.method, {}, Arguments(head.query(), body), "the admin API, from " + exchange.client().address_text + ","};
  });
  if (!call) co_return problem_of(call.error());
  for (auto rest = head.path().substr(4); !rest.empty();) call->path.push_back(percent_decoded(cut(rest, '/')));

  Result<boost::json::value> result;
  if (head.method == "GET" && head.path() == "/v1/overview") {
    result = watch_.overview(*gateway_.plan(), draining_);
  } else if (head.method == "POST" && head.path() == "/v1/limits") {
    const auto decided = co_await charge_limit(exchange.signal(), gateway_.plan(), call->arguments);
    if (!decided) co_return problem_of(decided.error());
    send(exchange, 200, "application/json", *decided);
    co_return std::nullopt;
  } else if (calls_on_ledger_ < max_calls_on_ledger) {
    const std::function<void(Ledger&)> work = [&](Ledger& ledger) { result = answer(*call, *keys_, ledger); };
    ++calls_on_ledger_;
    co_await relay::OnLedger{{}, ledger_, loop_, work};
    --calls_on_ledger_;
  } else {
    result = Error{"too many calls are waiting for the ledger"};
  }
  if (!result) co_return problem_of(result.error());
  if (result->is_null()) co_return not_found();
  send(exchange, 200, "application/json", boost::json::serialize(*result) + "\n");
  co_return std::nullopt;
}

}  // namespace semel::admin
