#include <boost/json/serialize.hpp>
#include <iomanip>
#include <iostream>

#include "base/file.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"

namespace semel::cli {
namespace {

constexpr std::size_t max_body_file_bytes = std::size_t{10} << 20;

/// What `work` gives for the ledger's keys. Null becomes an error.
Result<boost::json::value> on_keys(const config::Flags& flags, const KeysOptions& options, const auto& work) {
  const auto place = existing_store(flags);
  auto store = place ? (*place)->open_keys(ledger::Store::User::interactive) : place.error();
  auto result = store ? work(**store) : store.error();
  if (!result || !result->is_null()) return result;
  return Error{concat("there is no key \"", printable(options.choice.name.value_or("")), "\"; it may have expired")};
}

Result<> overrule(const config::Flags& flags, const KeysOptions& options,
                  const std::optional<ledger::StoredReply>& reply) {
  const auto result = on_keys(flags, options, [&](auto& keys) {
    return admin::settle_key(keys, options.choice, reply, options.force, operator_name());
  });
  if (!result) return result.error();
  if (options.json) {
    std::cout << *result << '\n';
  } else {
    std::cout << (reply ? concat("Resolved. A retry now gets the ", reply->status, " reply that you gave.\n")
                        : "Released. A retry now runs the request.\n");
  }
  return {};
}

}  // namespace

Result<> list_keys(const config::Flags& flags, const KeysOptions& options) {
  const auto page = on_keys(
      flags, options, [&](auto& keys) { return admin::list_keys(keys, options.choice, most_listed(options.limit)); });
  if (!page) return page.error();
  const auto& items = page->at("items").get_array();
  if (options.json) {
    std::cout << '[';
    for (const char* before = ""; const auto& item : items) std::cout << std::exchange(before, ",\n") << item;
    std::cout << "]\n";
  } else if (items.empty()) {
    std::cout << "No keys.\n";
  } else {
    const auto row = [](const auto& id, const auto& state, const auto& created, const auto& key, const auto& request) {
      std::cout << std::left << std::setw(34) << id << std::setw(12) << state << std::setw(26) << created
                << std::setw(36) << key << "  " << request << '\n';
    };
    row("ID", "STATE", "CREATED", "KEY", "REQUEST");
    for (const auto& item : items) {
      row(shown(item.at("id")), shown(item.at("state")), shown(item.at("created_at")), shown(item.at("key")),
          shown(item.at("request")));
    }
  }
  if (!page->at("next").is_null()) std::cerr << "These are the newest " << options.limit << "; --limit 0 shows all.\n";
  return {};
}

Result<> show_key(const config::Flags& flags, const KeysOptions& options) {
  const auto key = on_keys(flags, options, [&](auto& keys) { return admin::show_key(keys, options.choice); });
  if (!key) return key.error();
  print_record(key->get_object(), options.json);
  return {};
}

Result<> resolve_key(const config::Flags& flags, const KeysOptions& options) {
  auto body = options.body_file ? read_file(*options.body_file, max_body_file_bytes) : options.body;
  auto reply = body ? admin::make_reply(options.status, options.headers, std::move(*body)) : body.error();
  return reply ? overrule(flags, options, std::move(*reply)) : reply.error();
}

Result<> release_key(const config::Flags& flags, const KeysOptions& options) {
  return overrule(flags, options, std::nullopt);
}

}  // namespace semel::cli
