#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>
#include <iomanip>
#include <iostream>

#include "base/digest.hpp"
#include "base/file.hpp"
#include "base/json.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "cli/commands.hpp"
#include "http/head.hpp"

namespace semel::cli {
namespace {

namespace json = boost::json;
using ledger::KeyRecord;
using rules::KeyState;

constexpr std::size_t max_body_file_bytes = std::size_t{10} << 20;

struct Selection {
  std::unique_ptr<ledger::KeyStore> store;
  std::vector<KeyRecord> records;
};

std::string id_of(const KeyRecord& record) { return to_hex(bytes_of(record.attempt.digest)); }

Result<Selection> select(const config::Flags& flags, const KeysOptions& options) {
  const auto place = existing_store(flags);
  if (!place) return place.error();
  auto store = (*place)->open_keys(ledger::Store::User::person);
  if (!store) return store.error();

  ledger::KeyFilter filter{.state = options.state ? rules::key_state_named(*options.state) : std::nullopt,
                           .tenant = options.tenant,
                           .principal = options.principal,
                           .use_case = options.use_case,
                           .limit = options.limit,
                           .with_reply = !options.name.empty()};
  Result<std::vector<KeyRecord>> records;
  if (const auto id = from_hex(options.name); id && id->size() == rules::KeyDigest().size()) {
    std::ranges::copy(*id, filter.digest.emplace().begin());
    records = (*store)->list(filter);
    filter.digest.reset();
  }
  if (records && records->empty()) {
    if (!options.name.empty()) filter.key = options.name;
    records = (*store)->list(filter);
  }
  if (!records) return records.error();
  return Selection{std::move(*store), std::move(*records)};
}

Result<Selection> select_one(const config::Flags& flags, KeysOptions options) {
  if (options.name.empty()) return Error{"the key cannot be empty"};
  options.limit = 2;
  auto selection = select(flags, options);
  if (!selection || selection->records.size() == 1) return selection;
  if (selection->records.empty())
    return Error{concat("there is no key \"", printable(options.name), "\"; it may have expired")};
  return Error{
      "several callers have used this key; name one by the id that `semel keys list` prints, or with "
      "--principal, --tenant or --use-case"};
}

json::value as_json(std::string_view text) { return json::string_view(is_utf8(text) ? text : printable(text)); }

json::object summary(const KeyRecord& record) {
  const auto& [tenant, principal, use_case, key] = record.scope;
  return {{"id", id_of(record)},
          {"key", as_json(key)},
          {"state", rules::name_of(record.state)},
          {"status", record.reply.status != 0 ? json::value(record.reply.status) : nullptr},
          {"request", as_json(record.request)},
          {"tenant", as_json(tenant)},
          {"principal", as_json(principal)},
          {"use_case", as_json(use_case)},
          {"created_at", format_time(record.created_at)},
          {"expires_at", format_time(record.expires_at)}};
}

std::vector<std::string_view> header_lines(std::string_view headers) {
  std::vector<std::string_view> lines;
  while (!headers.empty()) {
    auto line = cut(headers, '\n');
    lines.push_back(cut(line, '\r'));
  }
  return lines;
}

Result<ledger::StoredReply> read_reply(const KeysOptions& options) {
  ledger::StoredReply reply{options.status, {}, options.body};
  if (options.body_file) {
    auto body = read_file(*options.body_file, max_body_file_bytes);
    if (!body) return body.error();
    reply.body = std::move(*body);
  }
  bool has_type = false;
  for (const auto& header : options.headers) {
    std::string_view value = header;
    const auto name = trim(cut(value, ':'));
    if (header.find(':') == std::string::npos || !http::is_field_name(name) || !http::is_field_value(value) ||
        http::is_framing_field(name)) {
      return Error{concat("--header \"", printable(header),
                          R"(" cannot be stored; write "Name: value", and leave out the body's length)")};
    }
    has_type = has_type || iequals(name, "Content-Type");
    http::append_field(reply.headers, name, trim(value));
  }
  if (!has_type && !reply.body.empty()) http::append_field(reply.headers, "Content-Type", "application/json");
  return reply;
}

Result<> overrule(const config::Flags& flags, const KeysOptions& options,
                  const std::optional<ledger::StoredReply>& reply) {
  const auto selection = select_one(flags, options);
  if (!selection) return selection.error();
  const auto& record = selection->records.front();
  if (record.state == KeyState::running) {
    return Error{
        "this key's request is still running; if its gateway has died, the key turns unknown within one lease"};
  }
  if ((record.state == KeyState::finished || record.state == KeyState::not_kept) && !options.force) {
    return Error{concat("this key's request has already run and was answered ", record.reply.status,
                        "; add --force to ", reply ? "replace that reply" : "let it run again")};
  }
  const auto changed = selection->store->overrule(record, reply);
  if (!changed) return changed.error();
  if (!*changed) return Error{"the key changed just now, and was left as it is; look at it again"};

  if (options.json) {
    std::cout << json::object{{"id", id_of(record)}, {"result", reply ? "resolved" : "released"}} << '\n';
  } else if (reply) {
    std::cout << "Resolved. A retry now gets the " << reply->status << " reply that you gave.\n";
  } else {
    std::cout << "Released. A retry now runs the request.\n";
  }
  return {};
}

}  // namespace

Result<> list_keys(const config::Flags& flags, const KeysOptions& options) {
  const auto selection = select(flags, options);
  if (!selection) return selection.error();
  const auto& records = selection->records;
  if (options.json) {
    std::cout << '[';
    for (const char* before = ""; const auto& record : records)
      std::cout << std::exchange(before, ",\n") << summary(record);
    std::cout << "]\n";
  } else if (records.empty()) {
    std::cout << "No keys.\n";
  } else {
    const auto row = [](const auto& id, const auto& state, const auto& created, const auto& key, const auto& request) {
      std::cout << std::left << std::setw(34) << id << std::setw(12) << state << std::setw(26) << created
                << std::setw(36) << key << "  " << request << '\n';
    };
    row("ID", "STATE", "CREATED", "KEY", "REQUEST");
    for (const auto& record : records) {
      row(id_of(record), rules::name_of(record.state), format_time(record.created_at), printable(record.scope.key),
          printable(record.request));
    }
  }
  if (std::ssize(records) == options.limit)
    std::cerr << "These are the newest " << options.limit << "; --limit shows more.\n";
  return {};
}

Result<> show_key(const config::Flags& flags, const KeysOptions& options) {
  const auto selection = select_one(flags, options);
  if (!selection) return selection.error();
  const auto& record = selection->records.front();
  const auto& reply = record.reply;
  auto shown = summary(record);
  if (options.json) {
    auto& headers = shown["headers"].emplace_array();
    for (const auto line : header_lines(reply.headers)) headers.push_back(as_json(line));
    const bool is_text = is_utf8(reply.body);
    shown[is_text ? "body" : "body_hex"] = is_text ? reply.body : to_hex(reply.body);
    std::cout << shown << '\n';
    return {};
  }
  for (const auto& [name, value] : shown) {
    if (value.is_null()) continue;
    std::cout << std::left << std::setw(12) << std::string_view(name)
              << (value.is_string() ? printable(value.get_string()) : json::serialize(value)) << '\n';
  }
  if (record.state != KeyState::finished) return {};
  std::cout << '\n';
  for (const auto line : header_lines(reply.headers)) std::cout << printable(line) << '\n';
  std::cout << '\n';
  for (std::string_view rest = reply.body; !rest.empty();) std::cout << printable(cut(rest, '\n')) << '\n';
  return {};
}

Result<> resolve_key(const config::Flags& flags, const KeysOptions& options) {
  auto reply = read_reply(options);
  return reply ? overrule(flags, options, std::move(*reply)) : reply.error();
}

Result<> release_key(const config::Flags& flags, const KeysOptions& options) {
  return overrule(flags, options, std::nullopt);
}

}  // namespace semel::cli
