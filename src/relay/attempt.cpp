#include "relay/attempt.hpp"

#include "base/units.hpp"
#include "http/call.hpp"
#include "rules/retries.hpp"

namespace semel::relay {
namespace {

constexpr std::size_t max_kept_body = 500;
/// The body is read only to keep the connection, which is not worth more than this.
constexpr std::size_t max_read_body = 65'536;
constexpr Duration body_patience = std::chrono::seconds{1};

/// Calls `each` with the name and the value of every field after the first line.
void for_each_field(std::string_view head, const auto& each) {
  cut(head, '\n');
  while (!head.empty()) {
    auto line = cut(head, '\n');
    auto value = cut(line, '\r');
    const auto name = cut(value, ':');
    each(name, trim(value));
  }
}

void write_webhook_head(http::Call& call, const Target& target, const ledger::Delivery& delivery) {
  std::string_view rest = delivery.head;
  auto& out = call.begin_request(cut(rest, ' '));
  append(out, cut(rest, '\n'), "\n", target.head);
  for_each_field(delivery.head, [&](std::string_view name, std::string_view value) {
    if (!target.scheme.writes(name)) http::append_field(out, name, value);
  });
  const auto original = [&](std::string_view wanted) {
    std::string_view found;
    for_each_field(delivery.head, [&](std::string_view name, std::string_view value) {
      if (found.empty() && iequals(name, wanted)) found = value;
    });
    return found;
  };
  rules::sign_webhook(out, target.scheme, original, delivery.payload, wall_clock().now());
}

void write_message_head(http::Call& call, const Target& target, const ledger::Delivery& delivery) {
  auto& out = call.begin_request("POST");
  append(out, target.head, "webhook-id: ", delivery.id, "\r\nIdempotency-Key: ", delivery.id, "\r\n");
  const auto original = [&](std::string_view name) {
    return name == "webhook-id" ? std::string_view(delivery.id) : "";
  };
  rules::sign_webhook(out, target.scheme, original, delivery.payload, wall_clock().now());
}

http::Task<Reply> read_reply(http::Call& call, http::Signal& signal, http::Instant deadline) {
  const auto& head = call.reply();
  Reply reply{head.status, rules::read_retry_after(head.find("Retry-After").value, wall_clock().now()),
              iequals(head.find("Idempotent-Replayed").value, "true")};
  std::string start;
  for (std::size_t size = 0;;) {
    for (auto piece = call.read_body(); !piece.empty(); piece = call.read_body()) {
      if (reply.status / 100 != 2) start += piece.substr(0, max_kept_body - start.size());
      size += piece.size();
    }
    if (call.reader().done() || call.reader().fault() || size > max_read_body) break;
    deadline = std::min(deadline, http::now() + body_patience);
    if (!co_await signal.wait(deadline)) break;
  }
  reply.error = reply.status / 100 == 3 ? "redirects are not followed" : printable(start);
  co_return std::move(reply);
}

}  // namespace

http::Task<Reply> attempt(http::Upstreams& upstreams, http::Signal& signal, const Target& target,
                          const ledger::Delivery& delivery) {
  const auto timeout = target.settings.timeout;
  const auto deadline = http::now() + timeout;
  http::Call call(upstreams, target.origin, signal);
  Reply failure;
  for (bool pooled = call.reuse_connection(true);; pooled = false) {
    if (!pooled) {
      const auto connected = co_await call.connect(timeout);
      if (!connected) {
        failure.error = printable(connected.error().message);
        co_return std::move(failure);
      }
    }
    (delivery.head.empty() ? write_message_head : write_webhook_head)(call, target, delivery);
    call.end_with(delivery.payload);
    call.stream().flush();
    while (!call.read_head() && !call.reader().fault()) {
      if (!co_await signal.wait(deadline)) break;
    }
    if (call.reader().has_head()) co_return co_await read_reply(call, signal, deadline);
    // A pooled connection that the recipient had just closed is no failure of the message.
    if (!pooled || !call.ended_silently()) break;
  }
  const auto& fault = call.reader().fault();
  failure.error = fault ? concat("no valid reply: ", fault->detail) : "no reply within " + format_duration(timeout);
  co_return std::move(failure);
}

}  // namespace semel::relay
