#include "relay/deliver.hpp"

#include "base/units.hpp"
#include "http/call.hpp"
#include "http/stored.hpp"
#include "rules/retries.hpp"

namespace semel::relay {
namespace {

constexpr std::size_t max_kept_body = 500;
/// The body is read only to keep the connection, which is not worth more than this.
constexpr std::size_t max_read_body = 65'536;
constexpr Duration body_timeout = std::chrono::seconds{1};

void sign(http::RequestHead& head, const Target& target, const rules::HeaderLookup& original, std::string_view payload,
          Time now) {
  const auto add = [&](std::string_view name, std::string_view value) { head.headers.add(name, value); };
  rules::sign_webhook(add, target.scheme, original, payload, now);
}

/// For an event that came to a webhook route.
http::RequestHead webhook_head(const Target& target, const ledger::Delivery& delivery, Time now) {
  auto head = http::request_from_stored(delivery.head);
  const auto original = std::exchange(head.headers, target.head.headers);
  head.headers.add_all(original.without([&](std::string_view name) { return target.scheme.writes(name); }));
  sign(head, target, [&](std::string_view name) { return original.get(name); }, delivery.payload, now);
  return head;
}

http::RequestHead message_head(const Target& target, const ledger::Delivery& delivery, Time now) {
  auto head = target.head;
  head.headers.add("webhook-id", delivery.id);
  head.headers.add("Idempotency-Key", delivery.id);
  const auto original = [&](std::string_view name) {
    return name == "webhook-id" ? std::string_view(delivery.id) : "";
  };
  sign(head, target, original, delivery.payload, now);
  return head;
}

io::Task<DeliveryResult> read_response(http::Call& call, io::Signal& signal, Time deadline) {
  const auto& head = call.response();
  DeliveryResult result{head.status,
                        rules::read_retry_after(head.headers.get("Retry-After"), signal.loop().wall_time()),
                        iequals(head.headers.get("Idempotent-Replayed"), "true")};
  auto& stream = call.stream();
  std::string start;
  std::size_t size = 0;
  while (true) {
    for (auto piece = stream.read_body(); !piece.empty(); piece = stream.read_body()) {
      if (result.status / 100 != 2) start += piece.substr(0, max_kept_body - start.size());
      size += piece.size();
    }
    if (stream.is_complete() || stream.fault() || size > max_read_body || signal.expired(deadline)) break;
    deadline = std::min(deadline, signal.now() + body_timeout);
    co_await signal.wait(deadline);
  }
  result.error = result.status / 100 == 3 ? "redirects are not followed" : printable(start);
  co_return std::move(result);
}

}  // namespace

io::Task<DeliveryResult> deliver(http::Client& client, io::Signal& signal, const Target& target,
                                 const ledger::Delivery& delivery) {
  const auto timeout = target.settings.timeout;
  const Time deadline = signal.now() + timeout;
  // A pooled connection that the recipient had just closed is no failure of the message.
  http::Call call(client, target.origin, signal, {.timeout = timeout, .idempotent = true});
  auto progress = co_await call.connect();
  if (progress) {
    const Time now = signal.loop().wall_time();
    call.send(delivery.head.empty() ? message_head(target, delivery, now) : webhook_head(target, delivery, now),
              delivery.payload);
    const http::Call::Deadline until = [deadline] { return deadline; };
    progress = co_await call.receive_head(until);
  }
  if (progress) co_return co_await read_response(call, signal, deadline);
  DeliveryResult failure;
  failure.error =
      call.timed_out() ? "no reply within " + format_duration(timeout) : printable(progress.error().message);
  co_return std::move(failure);
}

}  // namespace semel::relay
