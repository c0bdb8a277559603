#include "base/text.hpp"
#include "gateway/forward.hpp"
#include "gateway/keyed_run.hpp"
#include "gateway/phases.hpp"
#include "gateway/reply.hpp"
#include "gateway/same_request.hpp"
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
  claim.scope = {request.identity.tenant, request.identity.principal, settings.use_case, request.key};
  claim.attempt = ledger::make_attempt(rules::gateway_key_digest(claim.scope));
  claim.request = concat(head.method, " ", head.path().substr(0, max_stored_path));
  claim.lease = settings.lease;
  claim.retention = settings.retention;
  claim.repeatable = settings.policy.repeatable;
  claim.transactional = settings.transactional;
  return fingerprint_request(request, body, claim);
}

/// Asks the ledger until it has a last word. A duplicate asks again and again, since the first request may be running
/// on another instance. `reply_share` gets the memory for a stored reply.
http::Task<Refusal> claim_or_wait(Request& request, std::string_view body, ledger::Claim& claim,
                                  BufferShare& reply_share) {
  auto& client = request.exchange.client();
  std::optional<http::Instant> deadline;
  Refusal refusal;
  for (auto pause = first_poll; !refusal;) {
    co_await request.services.ledger.commit(claim);
    if (claim.failure) co_return not_recorded(claim, "The request was not sent. Try again.");
    if (!claim.found) break;
    const auto& record = *claim.found;
    if (!record.same_request) {
      if (claim.only_looks) break;
      const auto compare = [&] { refusal = compare_with_record(request, body, claim.fingerprint, record.fingerprint); };
      co_await Examination(request, body, compare);
      claim.known_as = record.fingerprint;
    } else if (record.unread_body_bytes > 0) {
      claim.max_body_bytes = record.unread_body_bytes;
      if (!reply_share.grow_to(claim.max_body_bytes, claim.max_body_bytes)) refusal = too_much_buffered();
    } else {
      if (record.state != KeyState::running) break;
      if (!deadline) deadline = http::now() + request.route_settings().idempotency.wait;
      const bool in_time = co_await client.signal.pause(pause, *deadline);
      if (!in_time || client.stream.ended()) break;
      pause = std::min(pause * 2, longest_poll);
    }
  }
  co_return std::move(refusal);
}

/// Where 0.1 could not read the tenant, it kept the key under another. If this request has a record there, `claim` gets
/// it.
http::Task<Refusal> find_former_record(Request& request, std::string_view body, ledger::Claim& claim,
                                       BufferShare& reply_share) {
  ledger::Claim former = claim;
  former.scope.tenant = *request.identity.former_tenant;
  former.attempt = ledger::make_attempt(rules::gateway_key_digest(former.scope));
  former.only_looks = true;
  const auto compute = [&] { former.fingerprint = former_fingerprint(request, body); };
  co_await Examination(request, body, compute);
  auto refusal = co_await claim_or_wait(request, body, former, reply_share);
  if (former.found && former.found->same_request) claim.found = std::move(former.found);
  co_return std::move(refusal);
}

Refusal answer_from_record(Request& request, ledger::Claim::Record record) {
  switch (record.state) {
    case KeyState::finished: send_replay(request, std::move(record.reply)); return std::nullopt;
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
  BufferShare share(request.services.clients.capacity(), request.caller);
  BufferShare reply_share(request.services.clients.capacity(), request.caller);
  std::string body;
  ledger::Claim claim;
  if (request.whole_body != nullptr) body.swap(*request.whole_body);
  auto refusal = read_key(request);
  if (!refusal)
    refusal =
        co_await read_whole_body(request.exchange, request.route_settings().idempotency.max_request_size, share, body);
  const auto prepare = [&] { refusal = prepare_claim(request, body, claim); };
  if (!refusal) co_await Examination(request, body, prepare);
  if (!refusal && request.identity.former_tenant)
    refusal = co_await find_former_record(request, body, claim, reply_share);
  if (!refusal && !claim.found) refusal = co_await claim_or_wait(request, body, claim, reply_share);
  if (refusal) co_return std::move(refusal);
  if (claim.found) co_return answer_from_record(request, std::move(*claim.found));

  auto run = std::make_unique<KeyedRun>(request, claim);
  auto running = run->execute(request, std::move(body), share);
  refusal = co_await running;
  if (!run->finished()) KeyedRun::finish(std::move(run), std::move(request.place));
  co_return std::move(refusal);
}

}  // namespace semel::gateway
