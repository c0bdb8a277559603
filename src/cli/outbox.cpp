#include <boost/json/serialize.hpp>
#include <iomanip>
#include <iostream>

#include "base/text.hpp"
#include "cli/commands.hpp"

namespace semel::cli {
namespace {

Result<> remedy(const config::Flags& flags, const OutboxOptions& options, admin::Remedy remedy) {
  auto ledger = existing_ledger(flags);
  if (!ledger) return ledger.error();
  auto choice = options.choice;
  std::int64_t changed = 0;
  do {
    const auto done = admin::remedy_messages(*ledger, choice, remedy, operator_name());
    if (!done) return done.error();
    changed += done->changed;
    choice.before = done->next;
  } while (choice.before);
  const bool discards = remedy == admin::Remedy::discard;
  std::cout << (options.json ? concat(discards ? R"({"discarded":)" : R"({"retried":)", changed, "}\n")
                             : concat(discards ? "Discarded: " : "To be tried again now: ", changed, ".\n"));
  return {};
}

}  // namespace

Result<> list_outbox(const config::Flags& flags, const OutboxOptions& options) {
  auto ledger = existing_ledger(flags);
  if (!ledger) return ledger.error();
  const auto row = [](const auto& id, const auto& destination, const auto& state, const auto& attempts,
                      const auto& created, const auto& last) {
    std::cout << std::left << std::setw(34) << id << ' ' << std::setw(22) << destination << ' ' << std::setw(10)
              << state << std::setw(9) << attempts << std::setw(26) << created << last << '\n';
  };
  bool first = true;
  const auto print = [&](const boost::json::object& message) {
    const auto cell = [&](const char* name) { return shown(message.at(name)); };
    if (options.json) {
      std::cout << (first ? "[" : ",\n") << message;
    } else {
      if (first) row("ID", "DESTINATION", "STATE", "ATTEMPTS", "CREATED", "LAST ATTEMPT");
      row(cell("id"), cell("destination"), cell("state"), cell("attempts"), cell("created_at"),
          trim(cell("status") + " " + cell("error").substr(0, 60)));
    }
    first = false;
  };
  const auto count = admin::list_messages(*ledger, options.choice, most_listed(options.limit), print);
  if (!count) return count.error();
  if (options.json) std::cout << (first ? "[]\n" : "]\n");
  if (first && !options.json) std::cout << "No messages.\n";
  if (*count == options.limit && !first) {
    std::cerr << "These are the newest " << options.limit << "; --limit 0 shows all.\n";
  }
  return {};
}

Result<> show_outbox(const config::Flags& flags, const OutboxOptions& options) {
  auto ledger = existing_ledger(flags);
  const auto message = ledger ? admin::show_message(*ledger, options.choice) : ledger.error();
  if (!message) return message.error();
  if (message->is_null()) {
    return Error{
        concat("there is no message \"", printable(*options.choice.id), "\"; a delivered one is kept for 7 days")};
  }
  print_record(message->get_object(), options.json);
  return {};
}

Result<> retry_outbox(const config::Flags& flags, const OutboxOptions& options) {
  return remedy(flags, options, options.force ? admin::Remedy::forced_retry : admin::Remedy::retry);
}

Result<> discard_outbox(const config::Flags& flags, const OutboxOptions& options) {
  return remedy(flags, options, admin::Remedy::discard);
}

}  // namespace semel::cli
