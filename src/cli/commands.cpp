#include "cli/commands.hpp"

#include <unistd.h>

#include <boost/json/serialize.hpp>
#include <iomanip>
#include <iostream>

#include "admin/token.hpp"
#include "base/text.hpp"
#include "instance/instance.hpp"
#include "io/system/platform.hpp"

namespace semel::cli {

std::unique_ptr<ledger::Store> choose_store(const config::LedgerSettings& settings) {
  const LedgerOptions options{.migrate = settings.migrate};
  return settings.postgres_url.empty() ? ledger::sqlite_store(settings.sqlite_path, options)
                                       : ledger::postgres_store(settings.postgres_url, options);
}

Result<std::shared_ptr<CounterStore>> open_counters(const config::CounterSettings& settings, IfAway if_away) {
  if (settings.redis_url.empty()) return std::shared_ptr<CounterStore>();
  auto options = settings.redis;
  options.may_start_without = if_away == IfAway::start_without;
  return connect_redis(settings.redis_url, options);
}

Result<std::unique_ptr<ledger::Store>> existing_store(const config::Flags& flags) {
  auto settings = config::load_ledger(flags);
  if (!settings) return settings.error();
  settings->migrate = false;
  return choose_store(*settings);
}

Result<Ledger> existing_ledger(const config::Flags& flags) {
  const auto store = existing_store(flags);
  return store ? (*store)->open_ledger(ledger::Store::User::interactive) : store.error();
}

std::string operator_name() { return concat("the command line, as user ", getuid(), ","); }

std::string shown(const boost::json::value& value) {
  if (value.is_null()) return {};
  if (!value.is_object()) return value.is_string() ? printable(value.get_string()) : boost::json::serialize(value);
  std::string parts;
  for (const auto& member : value.get_object()) {
    if (!member.value().is_null()) append(parts, parts.empty() ? "" : "  ", shown(member.value()));
  }
  return parts;
}

void print_record(const boost::json::object& record, bool as_json) {
  if (as_json) {
    std::cout << record << '\n';
    return;
  }
  for (const auto& [name, value] : record) {
    std::string_view label = name;
    for (const auto& item : value.is_array() ? std::span(value.get_array()) : std::span(&value, 1)) {
      if (!item.is_null()) std::cout << std::left << std::setw(17) << std::exchange(label, "") << shown(item) << '\n';
    }
  }
}

Result<> check(const config::Flags& flags) {
  const auto settings = config::load(flags);
  if (!settings) return settings.error();
  if (auto loaded = Instance::check(io::system_platform(), *settings); !loaded) return loaded;
  if (auto usable = choose_store(settings->ledger)->check(); !usable) return usable;
  if (const auto counters = open_counters(settings->counters, IfAway::fail); !counters) return counters.error();
  if (auto token = settings->admin ? admin::check_token(*settings->admin) : Result<>(); !token) return token;
  for (const auto& warning : settings->warnings) std::cerr << "warning: " << warning << '\n';
  std::cout << concat("The settings are valid. Limits: ", settings->limits.size(),
                      ". Routes: ", settings->routes.size(), ".\n");
  return {};
}

Result<> migrate(const config::Flags& flags, bool print) {
  if (print) {
    std::cout << ledger::postgres_migration();
    return {};
  }
  auto settings = config::load_ledger(flags);
  if (!settings) return settings.error();
  settings->migrate = true;
  if (const auto opened = choose_store(*settings)->open_ledger(ledger::Store::User::interactive); !opened) {
    return opened.error();
  }
  std::cout << "The ledger is up to date.\n";
  return {};
}

Result<> backup(const config::Flags& flags, const std::string& file) {
  const auto store = existing_store(flags);
  if (auto copied = store ? (*store)->back_up(file) : store.error(); !copied) return copied;
  std::cout << "The ledger is copied to " << printable(file) << ".\n";
  return {};
}

}  // namespace semel::cli
