#include "admin/keys.hpp"

#include "base/digest.hpp"
#include "base/json.hpp"
#include "base/log.hpp"
#include "base/units.hpp"
#include "http/stored.hpp"
#include "ledger/checks.hpp"

namespace semel::admin {
namespace {

using ledger::KeyRecord;
using rules::KeyState;

std::string id_of(const KeyRecord& record) { return to_hex(bytes_of(record.attempt.digest)); }

std::optional<rules::KeyDigest> digest_in(std::string_view id) {
  rules::KeyDigest digest{};
  const auto bytes = from_hex(id);
  if (!bytes || bytes->size() != digest.size()) return std::nullopt;
  std::ranges::copy(*bytes, digest.begin());
  return digest;
}

std::vector<KeyRecord> find_keys(ledger::KeyStore& store, const KeyChoice& choice, std::int64_t limit,
                                 bool with_reply) {
  ledger::KeyFilter filter{.state = choice.state ? rules::key_state_named(*choice.state) : std::nullopt,
                           .tenant = choice.tenant,
                           .principal = choice.principal,
                           .use_case = choice.use_case,
                           .limit = limit,
                           .with_reply = with_reply};
  if (choice.state && !filter.state) refuse("the state must be running, finished, unknown, not_kept or repeatable");
  if (choice.cursor) {
    std::string_view rest = *choice.cursor;
    filter.after = to_integer(cut(rest, '.'));
    if (!filter.after || !digest_in(rest) || *filter.after / 2 > INT64_MAX / 4) {
      refuse("the cursor is not one that a list gave");
    }
    filter.after_digest = *digest_in(rest);
  }
  if (choice.name) filter.digest = digest_in(*choice.name);
  if (filter.digest) {
    if (auto found = or_throw(store.list(filter)); !found.empty()) return found;
    filter.digest.reset();
  }
  filter.key = choice.name;
  return or_throw(store.list(filter));
}

std::optional<KeyRecord> only_key(ledger::KeyStore& store, const KeyChoice& choice) {
  if (choice.name.value_or("").empty()) refuse("the key cannot be empty");
  auto found = find_keys(store, choice, 2, true);
  if (found.size() > 1) {
    refuse(
        "several callers have used this key; name one by its id in the list, or by its principal, tenant or use case");
  }
  return found.empty() ? std::nullopt : std::optional(std::move(found.front()));
}

boost::json::object key_summary(const KeyRecord& record) {
  const auto& [tenant, principal, use_case, key] = record.scope;
  return {{"id", id_of(record)},
          {"key", as_utf8(key)},
          {"state", rules::name_of(record.state)},
          {"status", record.reply.status != 0 ? boost::json::value(record.reply.status) : nullptr},
          {"request", as_utf8(record.request)},
          {"tenant", as_utf8(tenant)},
          {"principal", as_utf8(principal)},
          {"use_case", as_utf8(use_case)},
          {"created_at", format_time(record.created_at)},
          {"expires_at", format_time(record.expires_at)}};
}

}  // namespace

Result<boost::json::value> list_keys(ledger::KeyStore& store, const KeyChoice& choice, std::int64_t limit) {
  return guarded([&] {
    const auto records = find_keys(store, choice, limit, false);
    boost::json::object page{{"items", boost::json::array()}, {"next", nullptr}};
    for (const auto& record : records) page["items"].get_array().push_back(key_summary(record));
    if (std::ssize(records) == limit) page["next"] = concat(records.back().position, ".", id_of(records.back()));
    return boost::json::value(std::move(page));
  });
}

Result<boost::json::value> show_key(ledger::KeyStore& store, const KeyChoice& choice) {
  return guarded([&]() -> boost::json::value {
    const auto record = only_key(store, choice);
    if (!record) return nullptr;
    auto shown = key_summary(*record);
    auto& headers = shown["headers"].emplace_array();
    for (std::string_view rest = record->reply.headers; !rest.empty();) {
      auto line = cut(rest, '\n');
      headers.emplace_back(as_utf8(cut(line, '\r')));
    }
    const auto& body = record->reply.body;
    const bool is_text = is_utf8(body);
    shown[is_text ? "body" : "body_hex"] = is_text ? body : to_hex(body);
    return shown;
  });
}

Result<ledger::StoredReply> make_reply(std::int64_t status, const std::vector<std::string>& headers, std::string body) {
  if (status < 200 || status > 599) return Error{"the status must be from 200 to 599", Error::Kind::invalid};
  ledger::StoredReply reply{static_cast<int>(status), {}, std::move(body)};
  http::Headers stored;
  for (const auto& header : headers) {
    std::string_view value = header;
    const auto name = trim(cut(value, ':'));
    if (header.find(':') == std::string::npos || !http::is_header_name(name) || !http::is_header_value(value) ||
        http::is_framing_header(name)) {
      return Error{concat("the header \"", printable(header),
                          R"(" cannot be stored; write "Name: value", and leave out the body's length)"),
                   Error::Kind::invalid};
    }
    stored.add(name, trim(value));
  }
  if (!stored.has("Content-Type") && !reply.body.empty()) stored.add("Content-Type", "application/json");
  reply.headers = http::to_stored(stored);
  return reply;
}

Result<boost::json::value> settle_key(ledger::KeyStore& store, const KeyChoice& choice,
                                      const std::optional<ledger::StoredReply>& reply, bool force,
                                      std::string_view who) {
  return guarded([&]() -> boost::json::value {
    const auto object = [](const std::string& message) { throw Failure(message, Error::Kind::conflict); };
    const auto record = only_key(store, choice);
    if (!record) return nullptr;
    if (record->state == KeyState::running) {
      object("this key's request is still running; if its gateway has died, the key turns unknown within one lease");
    }
    if ((record->state == KeyState::finished || record->state == KeyState::not_kept) && !force) {
      object(concat("this key's request has already run and was answered ", record->reply.status,
                    "; it takes --force, or force in the API, to ", reply ? "replace that reply" : "let it run again"));
    }
    if (!or_throw(store.overrule(*record, reply))) {
      object("the key changed just now, and was left as it is; look at it again");
    }
    const std::string_view result = reply ? "resolved" : "released";
    log::info(concat("operator: ", who, " ", result, " the ", rules::name_of(record->state), " key ", id_of(*record),
                     reply ? concat(" as ", reply->status) : ""));
    return {{"id", id_of(*record)}, {"result", result}};
  });
}

}  // namespace semel::admin
