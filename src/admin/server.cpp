#include "admin/server.hpp"

#include <boost/json/serialize.hpp>

#include "admin/api.hpp"
#include "admin/limits.hpp"
#include "admin/token.hpp"
#include "base/failure.hpp"
#include "embedded/admin_files.hpp"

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

void send(http::ServerStream& stream, int status, std::string_view type, std::string_view body) {
  http::Headers headers{{"Content-Type", type},
                        {"Cache-Control", "no-store"},
                        {"X-Content-Type-Options", "nosniff"},
                        {"Referrer-Policy", "no-referrer"},
                        {"Content-Security-Policy",
                         "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
                         "img-src 'self' data:; frame-ancestors 'none'; form-action 'none'; base-uri 'none'"}};
  if (status == 401) headers.add("WWW-Authenticate", "Bearer");
  stream.respond({status, std::move(headers)}, std::string(body));
}

void send(http::ServerStream& stream, const Problem& problem) {
  send(stream, problem.status, "application/problem+json", problem_json(problem));
}

std::string_view type_of_file(std::string_view name) {
  if (name.ends_with(".html")) return "text/html; charset=utf-8";
  if (name.ends_with(".css")) return "text/css; charset=utf-8";
  return name.ends_with(".json") ? "application/json" : "text/javascript; charset=utf-8";
}

bool send_file(http::ServerStream& stream, std::string_view name) {
  const auto* file = std::ranges::find(embedded::admin_files, name, [](const auto& each) { return each.first; });
  if (file != embedded::admin_files.end()) send(stream, 200, type_of_file(name), file->second);
  return file != embedded::admin_files.end();
}

Problem problem_of(const Error& error) {
  if (error.kind == Error::Kind::invalid) return {400, "ARGUMENT_INVALID", error.message};
  return error.kind == Error::Kind::conflict ? Problem{409, "CONFLICT", error.message}
                                             : Problem{503, "STORE_UNAVAILABLE", error.message};
}

Problem not_found() { return {404, "NOT_FOUND", "There is no such call or record. /v1/openapi.json lists the calls."}; }

}  // namespace

Result<Access> Access::open(const config::AdminSettings& settings, const ledger::Store& store) {
  return guarded([&] {
    constexpr auto user = ledger::Store::User::service;
    auto token = or_throw(load_token(settings));
    auto keys = or_throw(store.open_keys(user));
    auto ledger = or_throw(store.open_ledger(user));
    return Access{std::move(token), std::move(keys), std::move(ledger)};
  });
}

Server::Server(const Platform& platform, std::shared_ptr<const gateway::Plan> plan, gateway::Common& common,
               Access access)
    : capacity_(1, common.sizing.admin_connections / 4, platform.random_number()),
      loop_(platform, &capacity_.memory),
      gateway_(loop_, common, capacity_, std::move(plan)),
      watch_(common),
      listener_(loop_, capacity_.counting([this](const io::Accepted& accepted) {
        http::serve(gateway_.downstreams(), accepted, *this);
      })),
      access_(std::move(access)) {
  capacity_.max_connections = common.sizing.admin_connections;
  capacity_.memory.set_limit(max_admin_buffered_bytes);
}

Result<> Server::start() {
  const auto opened = listener_.open(gateway_.plan()->settings.admin->listen);
  loop_.post([this] {
    keep_time();
    keep_sampling();
  });
  // Also after a failure, so that there is one way to stop.
  loop_.start();
  if (!opened) return Error{"admin: " + opened.error().message};
  address_ = *opened;
  return {};
}

Server::~Server() {
  loop_.post([this] { listener_.close(); });
  loop_.enter(io::Loop::Phase::aborting);
  loop_.join();
}

void Server::use(std::shared_ptr<const gateway::Plan> plan) {
  loop_.post([this, next = std::move(plan)] { gateway_.use(next); });
}

io::Detached Server::keep_time() {
  io::Signal signal(loop_);
  constexpr Duration second = std::chrono::seconds{1};
  Time next = loop_.now() + second;
  while (loop_.phase() == io::Loop::Phase::serving) {
    co_await signal.sleep_until(next);
    next = std::max(next, loop_.now() - second) + second;
    watch_.tick();
  }
}

io::Detached Server::keep_sampling() {
  io::Signal signal(loop_);
  for (int until_probe = 0; loop_.phase() == io::Loop::Phase::serving;) {
    const auto began = loop_.now();
    const auto plan = gateway_.plan();
    Sample sample;
    const auto take = [&] { sample = Sample::take(*plan, *access_.keys, access_.ledger, until_probe == 0); };
    co_await on_ledger_.run(take);
    until_probe = sample.ledger_up ? (until_probe + 1) % samples_for_each_probe : 0;
    // Counting a large backlog gets a twentieth of the time at most.
    const auto pause = (loop_.now() - began) * (sample.ledger_up ? 20 : 0);
    watch_.use(std::move(sample));
    co_await signal.sleep_until(loop_.now() + std::clamp(pause, sample_interval, sample_interval * 30));
  }
}

void Server::refuse(http::ServerStream& stream, const http::Fault& fault) { send(stream, gateway::problem_for(fault)); }

io::Task<> Server::handle(http::ServerStream& stream) {
  const auto& head = stream.request();
  if ((head.is("GET") || head.is("HEAD")) && head.path() == "/metrics") co_return co_await send_metrics(stream);
  if (answer_without_token(stream)) co_return;
  Refusal refusal;
  if (has_token(stream.request())) {
    refusal = co_await answer_call(stream);
  } else {
    refusal = Problem{401, "TOKEN_INVALID", "Send the admin token as Authorization: Bearer."};
  }
  if (refusal) send(stream, *refusal);
}

// Thousands of routes make megabytes of text, so it is written off the loop, and health checks go on.
io::Task<> Server::send_metrics(http::ServerStream& stream) {
  if (scrapes_ == max_waiting_scrapes) {
    send(stream, {503, "OVERLOADED", "Too many scrapes are waiting."});
    co_return;
  }
  const auto plan = gateway_.plan();
  const auto sample = watch_.sample();
  std::string text;
  const auto write = [&] { text = watch_.metrics_text(*plan, *sample); };
  ++scrapes_;
  co_await gateway_.offload().run(write);
  --scrapes_;
  send(stream, 200, "text/plain; version=0.0.4; charset=utf-8", text);
}

bool Server::answer_without_token(http::ServerStream& stream) const {
  const auto& head = stream.request();
  auto path = head.path();
  if (!head.is("GET") && !head.is("HEAD")) return false;
  if (path == "/healthz" || path == "/readyz") {
    const bool fails = path == "/readyz" && draining_;
    send(stream, fails ? 503 : 200, "text/plain", fails ? "draining\n" : "ok\n");
  } else {
    // The console's files hold no data. It asks for the token, and its calls carry that.
    if (path == "/") path = "/console/index.html";
    return path.starts_with("/console/") && send_file(stream, path.substr(1));
  }
  return true;
}

bool Server::has_token(const http::RequestHead& head) const {
  const auto same = [](std::string_view given, std::string_view token) {
    return !token.empty() && secrets_equal(bytes_of(sha256({given})), bytes_of(sha256({token})));
  };
  auto value = head.headers.get("Authorization");
  const auto bearer = iequals(cut(value, ' '), "Bearer") ? trim(value) : "";
  // In forward authentication, Authorization is the client's, and some proxies can add nothing but a query. A URL gets
  // into logs, so that token opens nothing else.
  const auto& for_limits = gateway_.plan()->settings.admin->limits_token;
  return same(bearer, access_.token) ||
         (head.path() == "/v1/limits" &&
          (same(percent_decoded(head.find_parameter("token").value), for_limits) || same(bearer, for_limits)));
}

io::Task<Refusal> Server::answer_call(http::ServerStream& stream) {
  const auto& head = stream.request();
  if (head.is("GET") && head.path() == "/v1/limits") {
    co_return co_await authorize_for_proxy(stream, gateway_, head.find_parameter("refuse").value == "403");
  }
  if (head.is("GET") && head.path() == "/v1/openapi.json" && send_file(stream, "openapi.json")) co_return std::nullopt;
  if (!head.path().starts_with("/v1/") || head.path() == "/v1/") co_return not_found();

  gateway::HeldBody body(capacity_, stream.peer().caller);
  if (auto refusal = co_await body.read(stream, max_admin_body_bytes)) co_return std::move(refusal);
  auto call = guarded([&] {
    return ApiCall{head.method,
                   {},
                   Arguments(head.query(), body.bytes),
                   "the admin API, from " + stream.peer().address_text + ","};
  });
  if (!call) co_return problem_of(call.error());
  for (auto rest = head.path().substr(4); !rest.empty();) call->path.push_back(percent_decoded(cut(rest, '/')));

  Result<boost::json::value> result;
  if (head.is("GET") && head.path() == "/v1/overview") {
    result = watch_.overview(*gateway_.plan(), draining_);
  } else if (head.is("POST") && head.path() == "/v1/limits") {
    const auto decided = co_await charge_limit(stream.signal(), gateway_.plan(), call->arguments);
    if (!decided) co_return problem_of(decided.error());
    send(stream, 200, "application/json", *decided);
    co_return std::nullopt;
  } else if (calls_on_ledger_ < max_calls_on_ledger) {
    const auto work = [&] { result = answer(*call, *access_.keys, access_.ledger); };
    ++calls_on_ledger_;
    co_await on_ledger_.run(work);
    --calls_on_ledger_;
  } else {
    result = Error{"too many calls are waiting for the ledger"};
  }
  if (!result) co_return problem_of(result.error());
  if (result->is_null()) co_return not_found();
  send(stream, 200, "application/json", boost::json::serialize(*result) + "\n");
  co_return std::nullopt;
}

}  // namespace semel::admin
