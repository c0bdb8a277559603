#include "admin/messages.hpp"

#include <map>

#include "base/json.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "http/stored.hpp"
#include "ledger/checks.hpp"

namespace semel::admin {
namespace {

namespace json = boost::json;
using ledger::MessageRecord;
using ledger::MessageState;

constexpr std::int64_t message_page = 1'000;
constexpr std::int64_t max_remedied = 10'000;

std::optional<Time> read_moment(const std::optional<std::string>& text) {
  if (!text) return std::nullopt;
  if (const auto ago = parse_duration(*text)) return wall_clock().now() - *ago;
  const auto time = parse_time(*text);
  if (!time) {
    refuse(concat("\"", printable(*text), R"(" is neither a time such as 2027-01-31T12:00:00Z nor an age such as 2h)"));
  }
  return time;
}

ledger::MessageFilter filter_for(const MessageChoice& choice) {
  const auto state = choice.state ? ledger::message_state_named(*choice.state) : std::nullopt;
  if (choice.state && !state) refuse("the state must be pending, dead, delivered or discarded");
  if (choice.id) ledger::check_name("the id", *choice.id);
  if (choice.destination) ledger::check_name("the destination", *choice.destination);
  return {choice.id, choice.destination, state, read_moment(choice.since), read_moment(choice.until), choice.before};
}

std::int64_t for_each_page(Ledger& ledger, ledger::MessageFilter filter, std::int64_t limit, const auto& each) {
  std::int64_t count = 0;
  for (bool more = true; more && count < limit;) {
    filter.limit = std::min(message_page, limit - count);
    const auto page = ledger.session().outbox->list(filter);
    count += std::ssize(page);
    more = std::ssize(page) == filter.limit;
    if (page.empty()) break;
    filter.before = page.back().number;
    each(page);
  }
  return count;
}

std::optional<MessageRecord> only_message(Ledger& ledger, ledger::MessageFilter filter) {
  filter.limit = 2;
  auto found = ledger.session().outbox->list(filter);
  if (found.size() > 1) refuse("several destinations have a message with this id; name the destination");
  return found.empty() ? std::nullopt : std::optional(std::move(found.front()));
}

json::value time_or_null(std::optional<Time> time) { return time ? json::value(format_time(*time)) : nullptr; }
json::value text_or_null(std::string_view text) { return text.empty() ? nullptr : json::value(as_utf8(text)); }
json::value status_or_null(int status) { return status == 0 ? nullptr : json::value(status); }

json::object message_summary(const MessageRecord& record) {
  return {{"id", record.id},
          {"destination", record.destination},
          {"state", name_of(record.state)},
          {"ordering_key", text_or_null(record.ordering_key)},
          {"attempts", record.failures + (record.state == MessageState::delivered ? 1 : 0)},
          {"status", status_or_null(record.status)},
          {"error", text_or_null(record.error)},
          {"created_at", format_time(record.created_at)},
          {"next_attempt_at", time_or_null(record.due_at)},
          {"ended_at", time_or_null(record.ended_at)},
          {"size", record.size},
          {"number", record.number}};
}

ledger::MessageFilter filter_to_remedy(Ledger& ledger, const MessageChoice& choice) {
  if (!choice.id && !choice.destination && !choice.state && !choice.since && !choice.until) {
    refuse("name a message, or choose some by destination, state, since or until");
  }
  auto filter = filter_for(choice);
  if (filter.id) {
    const auto record = only_message(ledger, filter);
    if (!record) refuse(concat("there is no message ", json_quoted(*filter.id)));
    filter.state = record->state;
  }
  filter.state = filter.state.value_or(MessageState::dead);
  if (filter.state != MessageState::dead && filter.state != MessageState::pending) {
    refuse(concat("a message that was ", name_of(*filter.state), " cannot be changed"));
  }
  return filter;
}

Time too_old_to_retry() { return wall_clock().now() - rules::event_id_retention; }

void refuse_if_old(const std::vector<MessageRecord>& records) {
  if (std::ranges::none_of(records, [old = too_old_to_retry()](const auto& each) { return each.created_at < old; })) {
    return;
  }
  refuse(
      "a message is older than the 30 days for which recipients keep ids, so it could take effect twice; force it, or "
      "choose newer ones");
}

void refuse_if_any_is_old(Ledger& ledger, ledger::MessageFilter filter) {
  filter.until = std::min(filter.until.value_or(Time::max()), too_old_to_retry());
  filter.limit = 1;
  refuse_if_old(ledger.session().outbox->list(filter));
}

}  // namespace

Result<std::int64_t> list_messages(Ledger& ledger, const MessageChoice& choice, std::int64_t limit,
                                   const std::function<void(json::object)>& each) {
  return guarded([&] {
    return for_each_page(ledger, filter_for(choice), limit, [&](const std::vector<MessageRecord>& page) {
      for (const auto& record : page) each(message_summary(record));
    });
  });
}

Result<json::value> show_message(Ledger& ledger, const MessageChoice& choice) {
  return guarded([&]() -> json::value {
    const auto record = only_message(ledger, filter_for(choice));
    if (!record) return nullptr;
    const auto content = ledger.session().outbox->read(record->number);
    auto shown = message_summary(*record);
    auto& history = shown["history"].emplace_array();
    const auto add = [&](Time at, int status, std::string_view error) {
      history.push_back({{"at", format_time(at)}, {"status", status_or_null(status)}, {"error", text_or_null(error)}});
    };
    for (const auto& [at, status, error] : content.failures) add(at, status, error);
    if (record->state == MessageState::delivered) add(*record->ended_at, record->status, {});
    // The query and the headers can hold credentials.
    const auto head = http::request_from_stored(content.head);
    shown["request"] = text_or_null(content.head.empty() ? "" : concat(head.method, " ", head.path()));
    const bool is_text = is_utf8(content.payload);
    shown[is_text ? "payload" : "payload_hex"] = is_text ? content.payload : to_hex(content.payload);
    return shown;
  });
}

Result<Remedied> remedy_messages(Ledger& ledger, const MessageChoice& choice, Remedy remedy, std::string_view who) {
  return guarded([&] {
    const auto filter = filter_to_remedy(ledger, choice);
    // Searching all the rest again at each cursor would take quadratic time.
    if (remedy == Remedy::retry && !filter.before) refuse_if_any_is_old(ledger, filter);

    auto& outbox = *ledger.session().outbox;
    Remedied done;
    const auto change = [&](const std::vector<MessageRecord>& page) {
      if (remedy == Remedy::retry) refuse_if_old(page);
      std::map<std::string, std::vector<std::int64_t>> numbers;
      for (const auto& record : page) numbers[record.destination].push_back(record.number);
      for (const auto& [destination, some] : numbers) {
        const auto count =
            remedy == Remedy::discard ? outbox.discard(destination, some) : outbox.retry(destination, some);
        done.changed += count;
        if (count == 0) continue;
        log::info(
            concat("operator: ", who, remedy == Remedy::discard ? " discarded " : " retried ",
                   filter.id ? "the message " + *filter.id : concat(count, " ", name_of(*filter.state), " messages"),
                   " of ", destination));
      }
      done.next = page.back().number;
    };
    if (for_each_page(ledger, filter, max_remedied, change) < max_remedied) done.next.reset();
    if (filter.id && done.changed == 0) {
      throw Failure("the message is being sent just now; look at it again", Error::Kind::conflict);
    }
    return done;
  });
}

}  // namespace semel::admin
