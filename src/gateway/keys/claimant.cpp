#include "gateway/keys/claimant.hpp"

#include "gateway/keys/same_request.hpp"

namespace semel::gateway {
namespace {

constexpr std::size_t max_stored_path = 512;

ledger::Attempt new_attempt(const Request& request, const rules::KeyScope& scope) {
  return {rules::gateway_key_digest(scope), request.services.loop.platform().random_number()};
}

}  // namespace

io::Task<Refusal> Claimant::claim() {
  Refusal refusal;
  if (!std::exchange(is_prepared_, true)) {
    const auto fill_in = [&] { refusal = prepare(); };
    co_await work_on_body(request_, fill_in);
  }
  claim_.found.reset();
  if (!refusal && request_.identity.former_tenant) refusal = co_await look_under_former_tenant();
  if (!refusal && !claim_.found) refusal = co_await ask(claim_);
  co_return std::move(refusal);
}

Refusal Claimant::prepare() {
  const auto& head = request_.head;
  const auto& settings = request_.route_settings().idempotency;
  claim_.scope = {request_.identity.tenant, request_.identity.principal, settings.use_case, request_.key};
  claim_.attempt = new_attempt(request_, claim_.scope);
  claim_.request = concat(head.method, " ", head.path().substr(0, max_stored_path));
  claim_.lease = settings.lease;
  claim_.retention = settings.retention;
  claim_.repeatable = settings.policy.repeatable;
  claim_.transactional = settings.transactional;
  return fingerprint_request(request_, request_.body->bytes, claim_);
}

// It asks again if the record's fingerprint is another spelling of this request's, or if its reply needs memory first.
io::Task<Refusal> Claimant::ask(ledger::Claim& claim) {
  Refusal refusal;
  while (!refusal) {
    co_await request_.services.ledger.commit(claim);
    if (claim.failure) co_return not_recorded(claim, "The request was not sent. Try again.");
    if (!claim.found) break;
    const auto& record = *claim.found;
    if (record.same_request) {
      if (record.unread_body_bytes == 0) break;
      claim.max_body_bytes = record.unread_body_bytes;
      if (!reply_share_.grow_to(claim.max_body_bytes, claim.max_body_bytes)) refusal = too_much_buffered();
    } else {
      if (claim.only_looks) break;
      const auto compare = [&] {
        refusal = compare_with_record(request_, request_.body->bytes, claim.fingerprint, record.fingerprint);
      };
      co_await work_on_body(request_, compare);
      claim.known_as = record.fingerprint;
    }
  }
  co_return std::move(refusal);
}

// Where 0.1 could not read the tenant, it kept the key under another.
io::Task<Refusal> Claimant::look_under_former_tenant() {
  ledger::Claim former = claim_;
  former.scope.tenant = *request_.identity.former_tenant;
  former.attempt = new_attempt(request_, former.scope);
  former.only_looks = true;
  const auto compute = [&] { former.fingerprint = former_fingerprint(request_, request_.body->bytes); };
  co_await work_on_body(request_, compute);
  auto refusal = co_await ask(former);
  if (former.found && former.found->same_request) {
    claim_.found = std::move(former.found);
  } else {
    request_.identity.former_tenant.reset();
  }
  co_return std::move(refusal);
}

}  // namespace semel::gateway
