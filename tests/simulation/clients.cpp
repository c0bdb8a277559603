#include "simulation/clients.hpp"

#include "base/digest.hpp"
#include "ledger/sqlite/records.hpp"
#include "simulation/bodies.hpp"

namespace semel::simulation {
namespace {

using namespace std::chrono_literals;
using OperationKind = Operation::Kind;

constexpr std::size_t ordering_keys = 32;

std::string problem_code(std::string_view body) {
  constexpr std::string_view start = R"("code":")";
  body.remove_prefix(body.find(start) + start.size());
  return std::string(cut(body, '"'));
}

void note_response(Try& record, const http::ResponseHead& head, const std::string& body) {
  record.status = head.status;
  record.is_replayed = head.headers.get("Idempotent-Replayed") == "true";
  if (head.headers.get("Content-Type") == "application/problem+json") {
    record.code = problem_code(body);
    record.is_denied = record.status == 422 || record.status == 429 || body.find("was not sent") != std::string::npos;
  } else {
    record.execution = number_in(body);
    record.body_hash = std::hash<std::string>()(body);
  }
}

bool is_last_word(OperationKind kind, const Try& record) {
  if (kind == OperationKind::limited) return true;
  if (record.answered_at == never) return false;
  if (record.code.empty()) return record.status < 400 || (record.status >= 500 && kind == OperationKind::guarded);
  return record.status < 500 && record.code != "IDEMPOTENT_IN_FLIGHT";
}

}  // namespace

Clients::Clients(World& world, const Scenario& scenario, History& history,
                 std::span<const std::unique_ptr<Server>> servers, sqlite3* database, Plant plant)
    : world_(world),
      scenario_(scenario),
      history_(history),
      servers_(servers),
      plant_(plant),
      running_(scenario.clients),
      database_(attach_database(database, machine_.platform())),
      outbox_(make_outbox_records(*database_)) {
  for (std::size_t i = 0; i < servers.size(); ++i) {
    const HostPort server{server_address(i).text(), Scenario::port};
    origins_.push_back({.server = server, .pool_name = server.text()});
  }
  loop_.post([this] {
    for (std::size_t caller = 0; caller < scenario_.clients; ++caller) run_client(caller);
  });
  loop_.start();
}

Clients::~Clients() {
  loop_.enter(io::Loop::Phase::aborting);
  loop_.join();
}

io::Detached Clients::run_client(std::size_t caller) {
  io::Signal signal(loop_);
  while (!have_begun_all() && loop_.phase() == io::Loop::Phase::serving) {
    const auto intent = choose_intent(caller);
    if (intent.kind == OperationKind::message || intent.kind == OperationKind::rolled_back_message) {
      produce_message(intent);
    } else {
      co_await pursue(intent, signal);
    }
  }
  --running_;
}

Clients::Intent Clients::choose_intent(std::size_t caller) {
  using enum Operation::Kind;
  const auto number = history_.operations.size();
  Intent intent{.operation = number, .caller = caller, .key = number, .body = number};
  const auto percent = random().below(100);
  if (percent < 10) {
    intent.kind = repeatable;
  } else if (percent < 13) {
    intent.kind = limited;
  } else if (percent < 16) {
    intent.kind = random().one_in(20) ? forged_webhook : webhook;
  } else if (percent < 20) {
    intent.kind = random().one_in(20) ? rolled_back_message : message;
  } else if (percent < 22 && last_guarded_) {
    // Either another caller sends the very same request, or the same caller sends another under its key.
    const auto borrowed = *std::exchange(last_guarded_, std::nullopt);
    intent.key = borrowed.key;
    if (caller != borrowed.caller && random().one_in(2)) {
      intent.body = borrowed.body;
    } else {
      intent.caller = borrowed.caller;
    }
  } else {
    last_guarded_ = intent;
  }
  history_.operations.push_back({intent.kind});
  return intent;
}

void Clients::produce_message(const Intent& intent) {
  auto& operation = history_.operations[intent.operation];
  operation.ordering_key = random().one_in(2) ? 0 : 1 + random().below(ordering_keys);
  operation.is_concluded = true;
  Message message{.destination = "warehouse", .payload = request_body(intent.body), .id = concat("m", intent.key)};
  if (operation.ordering_key != 0 && plant_ != Plant::unordered_messages) {
    message.ordering_key = concat("k", operation.ordering_key);
  }
  database_->begin();
  outbox_->put(message);
  if (intent.kind == OperationKind::message) (*database_)["COMMIT"].execute();
  database_->rollback();
}

io::Task<> Clients::pursue(Intent intent, io::Signal& signal) {
  const bool is_repeated = intent.kind != OperationKind::limited;
  if (is_repeated && random().one_in(20)) send_duplicate(intent);
  for (Duration backoff = 2ms; loop_.phase() == io::Loop::Phase::serving;
       backoff = std::min<Duration>(backoff * 2, 200ms)) {
    const auto index = co_await try_once(intent, signal);
    if (is_last_word(intent.kind, history_.tries[index])) {
      history_.operations[intent.operation].is_concluded = true;
      // A client that had no need to retry does so too, as one that has lost its own record would.
      const bool is_doubtful = !history_.tries[index].code.empty() || backoff > 2ms;
      if (is_repeated && (is_doubtful || random().one_in(20))) send_duplicate(intent);
      co_return;
    }
    co_await signal.sleep_until(signal.now() + random().between(backoff / 2, backoff));
  }
}

io::Detached Clients::send_duplicate(Intent intent) {
  io::Signal signal(loop_);
  ++running_;
  co_await signal.sleep_until(signal.now() + random().of_any_order(10us, 2s));
  co_await try_once(intent, signal);
  --running_;
}

io::Task<std::size_t> Clients::try_once(const Intent& intent, io::Signal& signal) {
  const auto index = history_.tries.size();
  const auto server = random().below(servers_.size());
  const auto process = servers_[server]->process();
  history_.tries.push_back({.operation = intent.operation, .server = server, .sent_at = instant_of(world_.now())});
  // An impatient client leaves while its request is running.
  const Time deadline = signal.now() + (random().one_in(100) ? random().of_any_order(100us, 20ms) : 2s);

  http::Call call(client_, origins_[server], signal, {.timeout = 200ms});
  if (!co_await call.connect()) co_return index;
  auto body = intent.kind == OperationKind::limited ? std::string() : request_body(intent.body);
  auto head = make_head(intent, index, body);
  call.send_taking(std::move(head), std::move(body));
  const http::Call::Deadline until = [deadline] { return deadline; };
  const auto received = co_await call.receive_head(until);
  if (!received) co_return index;
  const auto response_body = co_await read_whole_body(call.stream(), signal, deadline);
  if (!response_body) co_return index;

  auto& record = history_.tries[index];
  record.answered_at = instant_of(world_.now());
  record.process = servers_[server]->process() == process ? process : 0;
  note_response(record, call.response(), *response_body);
  co_return index;
}

http::RequestHead Clients::make_head(const Intent& intent, std::size_t try_index, std::string_view body) {
  http::RequestHead head{"POST", "/guarded", "shop.test"};
  head.headers.add("Content-Type", "application/json");
  if (intent.kind == OperationKind::webhook || intent.kind == OperationKind::forged_webhook) {
    const auto secret = intent.kind == OperationKind::webhook ? Scenario::webhook_secret : "a guess";
    head.target = "/webhook";
    head.headers.add("X-GitHub-Delivery", "e", intent.key);
    head.headers.add("X-Hub-Signature-256", "sha256=", to_hex(hmac(Hash::sha256, secret, {body})));
    return head;
  }
  head.headers.add("X-Request-Id", try_index);
  if (intent.kind == OperationKind::limited) {
    head.method = "GET";
    head.target = "/limited";
    return head;
  }
  if (intent.kind == OperationKind::repeatable) head.target = "/repeatable";
  head.headers.add("Authorization", "Bearer caller-", intent.caller);
  head.headers.add("Idempotency-Key", "k", intent.key);
  return head;
}

}  // namespace semel::simulation
