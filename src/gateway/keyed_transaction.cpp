#include <boost/endian/conversion.hpp>

#include "base/digest.hpp"
#include "gateway/forward.hpp"
#include "gateway/keyed_run.hpp"
#include "gateway/reply.hpp"

namespace semel::gateway {
namespace {

/// Some frameworks commit just after they have replied.
constexpr Duration receipt_patience = std::chrono::seconds{2};

}  // namespace

void KeyedRun::append_attempt_fields(std::string& head) const {
  std::array<char, 8> id{};
  boost::endian::store_big_s64(reinterpret_cast<unsigned char*>(id.data()), settlement_.attempt.id);
  const auto key = to_hex(bytes_of(settlement_.attempt.digest));
  append(head, "Semel-Attempt: ", key, to_hex(bytes_of(id)), "\r\nSemel-Key: ", key, "\r\n");
}

http::Task<> KeyedRun::await_transaction(http::Signal& signal, rules::KeyState without_receipt) {
  const auto deadline = http::now() + receipt_patience;
  co_await settle();
  for (Duration pause = std::chrono::milliseconds{1}; !settled_ && !settlement_.failure; pause *= 2) {
    if (!co_await signal.pause(pause, deadline)) break;
    pause = std::min(pause, receipt_patience / 16);
    co_await settle();
  }
  if (settled_ || settlement_.state != rules::KeyState::running) co_return;
  settlement_.state = without_receipt;
  if (!settlement_.failure) co_await settle();
}

void KeyedRun::report_missing_receipt() const {
  log::error(concat("the application answered ", call_.reply().status, " and committed no receipt, so ",
                    name_of(settlement_.attempt), " is unknown; its transaction has to call semel.commit_attempt"));
}

http::Task<Refusal> KeyedRun::conclude_transaction(Request& request, Reception reception) {
  using rules::KeyState;
  const bool answered = reception == Reception::whole || reception == Reception::not_stored;
  const int status = settlement_.reply.status;
  // A redirect may stand for a success or for a refusal. With no receipt it is replayed, which is safe for both.
  const bool remembered = reception == Reception::whole && (status / 100 == 3 || status / 100 == 4) &&
                          rules::state_after_reply(status, route_.idempotency.policy).has_value();
  auto received = remembered ? settlement_.reply.body : std::exchange(settlement_.reply, {}).body;
  if (!remembered) settlement_.state.reset();
  if (status / 100 == 2 || (remembered && status / 100 == 3)) settlement_.state = KeyState::running;
  // An unknown key's fence stays open, so a receipt that comes later still settles it.
  co_await await_transaction(request.exchange.signal(), remembered ? KeyState::finished : KeyState::unknown);

  if (auto& receipt = settlement_.receipt) {
    const auto* first_reply = status == receipt->status ? &call_.reply() : nullptr;
    send_receipt(request, std::move(*receipt), first_reply);
    co_return std::nullopt;
  }
  if (settlement_.failure) co_return reply_not_stored();
  if (settlement_.committing || !settlement_.applied) co_return still_in_flight();
  if (status / 100 == 2) {
    auto problem = outcome_unknown();
    problem.detail =
        "The API reported success but committed no receipt, which is a fault of the API. Do not send the request under "
        "a new key: ask the API's operator to settle this one.";
    co_return std::move(problem);
  }
  if (answered) co_return co_await pass_on(request, std::move(received));
  auto problem = upstream_failed(request, call_);
  problem.detail = "The API gave no reply, and the request did not take effect. Try again with the same key.";
  problem.retry = Problem::Retry::later;
  co_return std::move(problem);
}

}  // namespace semel::gateway
