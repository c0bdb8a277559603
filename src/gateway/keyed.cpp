#include "base/text.hpp"
#include "gateway/forward.hpp"
#include "gateway/keyed_run.hpp"
#include "gateway/metering.hpp"
#include "gateway/phases.hpp"
#include "gateway/reply.hpp"
#include "gateway/whole_body.hpp"

namespace semel::gateway {
namespace {

using namespace std::chrono_literals;
using rules::KeyState;

constexpr std::string_view key_field = "Idempotency-Key";
constexpr std::size_t max_stored_path = 512;
constexpr Duration first_poll = 4ms;
constexpr Duration longest_poll = 100ms;

Refusal read_key(Request& request) {
  const auto found = request.head.find(key_field);
  if (found.count == 0) {
    return Problem{
        400, "IDEMPOTENT_KEY_REQUIRED",
        "Send an Idempotency-Key header: a new random value for each operation, and the same one on each retry."};
  }
  auto key = found.count == 1 ? rules::parse_idempotency_key(found.value) : std::nullopt;
  if (!key) {
    return Problem{400, "IDEMPOTENT_KEY_INVALID",
                   "Send one Idempotency-Key of 1 to 255 printable ASCII characters, bare or in double quotes."};
  }
  request.key = std::move(*key);
  return request.identity.failure;
}

Refusal prepare_claim(const Request& request, std::string_view body, ledger::Claim& claim) {
  const auto& head = request.head;
  const auto& settings = request.route_settings().idempotency;
  std::vector<rules::Credential> credentials;
  for (const auto& [name, value] : head.fields) {
    if (!request.identity.principal.empty()) break;
    if (settings.is_credential(name) || is_unbelieved_identity(request, name)) credentials.emplace_back(name, value);
  }
  if (const auto& others = request.identity.other_credentials; !others.empty()) credentials.emplace_back("", others);
  // With two types, the upstream could read the body as something other than what was compared.
  const auto type = head.find("Content-Type");
  const auto fingerprint = rules::fingerprint(
      {head.method, head.host, head.path(), head.query(), type.count == 1 ? type.value : "", body, credentials});
  if (!fingerprint) return Problem{400, "REQUEST_TOO_DEEP", fingerprint.error().message};

  claim.scope = {request.identity.tenant, request.identity.principal, settings.use_case, request.key};
  claim.attempt = ledger::make_attempt(rules::gateway_key_digest(claim.scope));
  claim.fingerprint = *fingerprint;
  claim.request = concat(head.method, " ", head.path().substr(0, max_stored_path));
  claim.lease = settings.lease;
  claim.retention = settings.retention;
  claim.repeatable = settings.policy.repeatable;
  claim.transactional = settings.transactional;
  return std::nullopt;
}

/// A duplicate asks the ledger again and again, since the first request may be running on another instance.
http::Task<> claim_or_wait(Request& request, ledger::Claim& claim) {
  co_await request.services.ledger.commit(claim);
  const auto in_flight = [&] {
    return claim.found && claim.found->same_request && claim.found->state == KeyState::running;
  };
  if (!in_flight()) co_return;
  auto& client = request.exchange.client();
  const auto deadline = http::now() + request.route_settings().idempotency.wait;
  for (auto pause = first_poll; in_flight(); pause = std::min(pause * 2, longest_poll)) {
    const bool in_time = co_await client.signal.wait(std::min(http::now() + pause, deadline));
    if (!in_time || client.stream.ended()) break;
    co_await request.services.ledger.commit(claim);
  }
}

Refusal answer_from_record(Request& request, const ledger::Claim::Record& record) {
  if (!record.same_request) {
    return Problem{
        422, "IDEMPOTENT_REQUEST_MISMATCH",
        !request.identity.verified
            ? "This key was used for a different request, or with different credentials. Send a retry exactly as the "
              "first time; a new key would run it again. For a retry to survive a refreshed credential, the gateway "
              "needs [identity] to know who the caller is."
            : "This key was used for a different request. Use a new key for a new request."};
  }
  switch (record.state) {
    case KeyState::finished: send_replay(request, record.reply); return std::nullopt;
    case KeyState::running: return still_in_flight();
    case KeyState::not_kept:
      return Problem{409, "IDEMPOTENT_REPLY_NOT_KEPT",
                     concat("The request has run and was answered ", record.reply.status,
                            ", but the reply was too large to keep. Read its result from the API."),
                     Problem::Retry::never};
    default: return outcome_unknown();
  }
}

}  // namespace

bool is_keyed(const Request& request) {
  const auto& settings = request.route_settings().idempotency;
  const auto method = request.head.method;
  const bool changes =
      iequals(method, "POST") || iequals(method, "PUT") || iequals(method, "PATCH") || iequals(method, "DELETE");
  return changes && settings.enabled && (settings.required || request.head.find(key_field).count > 0);
}

http::Task<Refusal> forward_once(Request& request) {
  BufferShare share(request.services.buffered_bytes, request.settings().max_buffered);
  std::string body;
  ledger::Claim claim;
  // A call to an LLM has been read already.
  if (request.metering != nullptr) body.swap(request.metering->body());
  auto refusal = read_key(request);
  if (!refusal)
    refusal =
        co_await read_whole_body(request.exchange, request.route_settings().idempotency.max_request_size, share, body);
  const auto prepare = [&] { refusal = prepare_claim(request, body, claim); };
  if (!refusal) co_await Examination(request, body, prepare);
  if (refusal) co_return std::move(refusal);

  co_await claim_or_wait(request, claim);
  if (claim.failure) {
    co_return Problem{503, "LEDGER_UNAVAILABLE",
                      "The key cannot be recorded now, so the request was not sent. Try again.", Problem::Retry::later};
  }
  if (claim.found) {
    if (!share.grow_to(claim.found->reply.body.size())) co_return too_much_buffered();
    refusal = answer_from_record(request, *claim.found);
  } else {
    auto run = std::make_unique<KeyedRun>(request, claim.attempt);
    auto running = run->execute(request, std::move(body));
    refusal = co_await running;
    if (!run->finished()) KeyedRun::finish(std::move(run));
  }

  // A large reply counts against the budget until a slow client has taken it.
  auto& client = request.exchange.client();
  if (request.exchange.replied() && client.stream.unsent() > BufferShare::free_bytes) {
    claim.found.reset();
    share.hold(client.stream.unsent());
    co_await client.send_rest();
  }
  co_return std::move(refusal);
}

}  // namespace semel::gateway
