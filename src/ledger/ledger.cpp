#include "semel/ledger.hpp"

#include <algorithm>
#include <array>

#include "ledger/checks.hpp"
#include "rules/signatures.hpp"

namespace semel {
namespace {

using ledger::StockOrder;

constexpr std::array<std::string_view, 7> hold_names{"held",     "insufficient", "mismatch", "confirmed",
                                                     "released", "expired",      "not_found"};

constexpr std::array<std::string_view, 4> message_state_names{"pending", "dead", "delivered", "discarded"};

/// Rolls back whatever has not been committed by the end of its scope.
class OwnTransaction {
 public:
  explicit OwnTransaction(ledger::Session& session) : session_(session) {}
  ~OwnTransaction() { session_.rollback(); }
  OwnTransaction(const OwnTransaction&) = delete;
  OwnTransaction& operator=(const OwnTransaction&) = delete;

 private:
  ledger::Session& session_;
};

Error already_open() { return {"this call begins a transaction, and one is open already", Error::Kind::invalid}; }

void require_transaction(const ledger::Session& session) {
  if (!session.in_transaction()) refuse("this call has to be made inside a transaction");
}

void check_claim(const OnceKey& key, const Content& request, const OnceOptions& options) {
  ledger::check_key(key);
  ledger::check_content("the request", request.data, request.is_json);
  ledger::check_duration("the retention", options.retention);
  if (options.wait != Duration::zero()) ledger::check_duration("a wait other than zero", options.wait);
}

Result<Hold> apply_checked(ledger::Session& session, StockOrder order) {
  return guarded([&] {
    ledger::check_order(order);
    return session.stock->apply(order);
  });
}

/// Runs `work` if the name is a valid one.
auto with_name(std::string_view what, std::string_view name, const auto& work) {
  return guarded([&] {
    ledger::check_name(what, name);
    return work();
  });
}

}  // namespace

std::string_view name_of(Hold hold) { return hold_names.at(static_cast<std::size_t>(hold)); }

Hold ledger::hold_named(std::string_view name) {
  const auto hold = enumerator_named<Hold>(name, hold_names);
  if (!hold) throw Failure("a hold is in a state that this Semel does not know");
  return *hold;
}

std::string_view ledger::name_of(MessageState state) { return message_state_names.at(static_cast<std::size_t>(state)); }

std::optional<ledger::MessageState> ledger::message_state_named(std::string_view name) {
  return enumerator_named<MessageState>(name, message_state_names);
}

Ledger::Ledger(std::unique_ptr<ledger::Session> session) : session_(std::move(session)) {}
Ledger::~Ledger() = default;
Ledger::Ledger(Ledger&& other) noexcept = default;
Ledger& Ledger::operator=(Ledger&& other) noexcept = default;

Result<> Ledger::transact(const std::function<Result<>()>& work) {
  if (session_->in_transaction()) return already_open();
  const OwnTransaction transaction(*session_);
  auto result = guarded([&] { session_->begin(); });
  if (result) result = work();
  return result ? guarded([&] { session_->commit(); }) : result;
}

Result<Once> Ledger::once(const OnceKey& key, const Content& request,
                          const std::function<Result<std::optional<Content>>()>& work, const OnceOptions& options) {
  if (session_->in_transaction()) return already_open();
  const OwnTransaction transaction(*session_);
  auto claim = guarded([&] {
    check_claim(key, request, options);
    return session_->once->begin_in_new_transaction(key, request, options);
  });
  if (!claim || claim->outcome != Once::Outcome::fresh) return claim;

  auto receipt = work();
  if (!receipt) return receipt.error();
  if (!*receipt) return Once{Once::Outcome::abandoned};
  auto stored = once_finish(key, **receipt);
  if (stored) stored = guarded([&] { session_->commit(); });
  if (!stored) return stored.error();
  return Once{Once::Outcome::fresh, std::move(**receipt)};
}

Result<Once> Ledger::once_begin(const OnceKey& key, const Content& request, const OnceOptions& options) {
  return guarded([&] {
    require_transaction(*session_);
    check_claim(key, request, options);
    return session_->once->begin(key, request, options);
  });
}

Result<> Ledger::once_finish(const OnceKey& key, const Content& receipt) {
  return guarded([&] {
    require_transaction(*session_);
    ledger::check_key(key);
    ledger::check_content("the receipt", receipt.data, receipt.is_json);
    session_->once->finish(key, receipt);
  });
}

Result<> Ledger::once_abandon(const OnceKey& key) {
  return guarded([&] {
    ledger::check_key(key);
    session_->once->abandon(key);
  });
}

Result<bool> Ledger::inbox_accept(std::string_view source, std::string_view event_id) {
  return with_name("the source", source, [&] {
    ledger::check_name("the event id", event_id);
    return session_->once->accept_event(source, event_id);
  });
}

Result<std::string> Ledger::outbox_put(const Message& message) {
  return guarded([&] {
    ledger::check_destination(message.destination);
    if (!message.id.empty() && !rules::is_message_id(message.id)) {
      refuse("an id must be 1 to 255 visible ASCII characters, with no double quote");
    }
    if (message.deliver_at > Time{std::chrono::days{365 * 300}} || message.deliver_at.value_or(Time{}) < Time{}) {
      refuse("deliver_at must be a time from 1970 to 2269");
    }
    ledger::check_name("the ordering key", message.ordering_key, 0);
    ledger::check_content("the payload", message.payload, false);
    return session_->outbox->put(message);
  });
}

Result<std::int64_t> Ledger::stock_set(std::string_view sku, std::int64_t quantity) {
  return with_name("the sku", sku, [&] {
    ledger::check_quantity(quantity, 0);
    return session_->stock->set(sku, quantity);
  });
}

Result<std::int64_t> Ledger::stock_add(std::string_view sku, std::int64_t quantity) {
  return with_name("the sku", sku, [&] {
    ledger::check_quantity(quantity);
    return session_->stock->add(sku, quantity);
  });
}

Result<std::int64_t> Ledger::stock_available(std::string_view sku) {
  return with_name("the sku", sku, [&] { return session_->stock->available(sku); });
}

Result<bool> Ledger::stock_take(std::string_view sku, std::int64_t quantity) {
  const auto outcome = apply_checked(*session_, {.lines = {{std::string(sku), quantity}}});
  if (!outcome) return outcome.error();
  return *outcome == Hold::confirmed;
}

Result<Hold> Ledger::stock_hold(std::string_view hold_id, std::vector<StockLine> lines, Duration ttl) {
  return apply_checked(*session_, {StockOrder::Action::hold, std::string(hold_id), std::move(lines), ttl});
}

Result<Hold> Ledger::stock_confirm(std::string_view hold_id) {
  return apply_checked(*session_, {StockOrder::Action::confirm, std::string(hold_id)});
}

Result<Hold> Ledger::stock_release(std::string_view hold_id) {
  return apply_checked(*session_, {StockOrder::Action::release, std::string(hold_id)});
}

Result<std::optional<std::int64_t>> Ledger::revision_publish(std::string_view name, std::string_view snapshot_json,
                                                             std::optional<std::int64_t> expected) {
  return with_name("the name", name, [&] {
    ledger::check_content("the snapshot", snapshot_json, true);
    return session_->revisions->publish(name, snapshot_json, expected);
  });
}

Result<std::int64_t> Ledger::revision_current(std::string_view name) {
  return with_name("the name", name, [&] { return session_->revisions->current(name); });
}

Result<std::optional<std::string>> Ledger::revision_read(std::string_view name, std::int64_t revision) {
  return with_name("the name", name, [&] { return session_->revisions->read(name, revision); });
}

Result<Revision> Ledger::revision_require(std::string_view name, std::int64_t revision) {
  return with_name("the name", name,
                   [&] { return session_->revisions->require(name, revision) ? Revision::current : Revision::stale; });
}

Result<std::int64_t> Ledger::reap(std::int64_t most) {
  return guarded([&] {
    ledger::check_quantity(most);
    return session_->reap(most);
  });
}

}  // namespace semel
