#include <CLI/CLI.hpp>
#include <functional>
#include <iostream>

#include "cli/commands.hpp"

namespace semel::cli {
namespace {

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", "semel " SEMEL_VERSION);
    app_.require_subcommand(1);
    add_gateway_flags(
        add(app_, "serve", "Run the gateway. SIGHUP reloads, SIGTERM drains.", [&] { return serve(flags_); }));
    add_gateway_flags(add(app_, "check", "Load the settings as serve would, and stop.", [&] { return check(flags_); }));
    add(app_, "migrate", "Create the ledger, or bring it to this version.", [&] {
      return migrate(flags_, print_);
    }).add_flag("--print", print_, "Print PostgreSQL's SQL instead, for a framework's migrations");
    add(app_, "backup", "Copy a SQLite ledger to a new file, also while it is in use.",
        [&] { return backup(flags_, file_); })
        .add_option("file", file_, "Where the copy goes")
        ->type_name("FILE")
        ->required();
    add_outbox_commands(*app_.add_subcommand("outbox", "Look at messages and webhooks, retry them and discard them."));
    add_stock_commands(*app_.add_subcommand("stock", "Look at stock, set it and audit it."));
    add_keys_commands(*app_.add_subcommand("keys", "Look at idempotency keys, and settle unknown outcomes."));
  }

  int run(int count, char** arguments) {
    try {
      app_.parse(count, arguments);
    } catch (const CLI::ParseError& error) {
      return app_.exit(error) == 0 ? 0 : 2;
    }
    const auto result = chosen_();
    if (!result) std::cerr << "semel: " << result.error().message << '\n';
    return result ? 0 : 1;
  }

 private:
  CLI::App& add(CLI::App& parent, const char* name, const char* description, std::function<Result<>()> action) {
    auto& command = *parent.add_subcommand(name, description);
    command.callback([this, action = std::move(action)] { chosen_ = action; });
    command.add_option("--config", flags_.config, "A TOML file of settings")->type_name("FILE");
    command.add_option("--ledger", flags_.ledger, "sqlite:PATH or postgres://...; the default is sqlite:semel.db")
        ->type_name("URL");
    return command;
  }

  CLI::App& add_on_records(CLI::App& parent, const char* name, const char* description, auto action, auto& options) {
    auto& command = add(parent, name, description, [this, action, &options] { return action(flags_, options); });
    command.add_flag("--json", options.json, "Print JSON");
    return command;
  }

  void add_gateway_flags(CLI::App& command) {
    command.add_option("--upstream", flags_.upstream, "The API to stand in front of")->type_name("URL");
    command.add_option("--limit", flags_.limits, "A rate for each caller, such as 100/min; may be repeated")
        ->type_name("RATE");
    command.add_option("--listen", flags_.listen, "The default is 127.0.0.1:8080")->type_name("ADDRESS");
    command
        .add_option("--trusted-proxies", flags_.trusted_proxies, "The peers whose X-Forwarded-* headers are believed")
        ->type_name("CIDR")
        ->delimiter(',');
  }

  void add_keys_commands(CLI::App& keys) {
    keys.require_subcommand(1);
    const auto add_keys_command = [&](const char* name, const char* description, auto action) -> CLI::App& {
      auto& command = add_on_records(keys, name, description, action, keys_);
      command.add_option("--tenant", keys_.choice.tenant, "Only this tenant's");
      command.add_option("--principal", keys_.choice.principal, "Only this caller's");
      command.add_option("--use-case", keys_.choice.use_case, "Only those of this use case");
      return command;
    };
    auto& list = add_keys_command("list", "List keys, newest first.", list_keys);
    list.add_option("--state", keys_.choice.state)
        ->check(CLI::IsMember({"running", "finished", "unknown", "not_kept", "repeatable"}));
    list.add_option("--limit", keys_.limit, "How many at most, or 0 for all; the default is 100")
        ->check(CLI::NonNegativeNumber);

    auto& show = add_keys_command("show", "Show a key and its stored reply.", show_key);
    auto& resolve =
        add_keys_command("resolve", "The request took effect: store the reply that retries get.", resolve_key);
    auto& release = add_keys_command("release", "The request did not take effect: let a retry run it.", release_key);
    for (auto* command : {&show, &resolve, &release}) {
      command->add_option("key", keys_.choice.name, "The Idempotency-Key, or the id that list prints")->required();
    }
    for (auto* command : {&resolve, &release}) command->add_flag("--force", keys_.force, "Also if the key is finished");
    resolve.add_option("--status", keys_.status, "The reply's status")->required()->check(CLI::Range(200, 599));
    auto* body = resolve.add_option("--body", keys_.body, "The reply's body; JSON, unless a --header says otherwise");
    resolve.add_option("--body-file", keys_.body_file, "The same, from a file")->type_name("FILE")->excludes(body);
    resolve.add_option("--header", keys_.headers, "\"Name: value\"; may be repeated")->allow_extra_args(false);
  }

  void add_outbox_commands(CLI::App& outbox) {
    outbox.require_subcommand(1);
    auto& choice = outbox_.choice;
    const auto add_outbox_command = [&](const char* name, const char* description, auto action) -> CLI::App& {
      auto& command = add_on_records(outbox, name, description, action, outbox_);
      command.add_option("--destination", choice.destination, "Only this destination's");
      return command;
    };
    auto& list = add_outbox_command("list", "List messages, newest first.", list_outbox);
    list.add_option("--limit", outbox_.limit, "How many at most, or 0 for all; the default is 100")
        ->check(CLI::NonNegativeNumber);
    add_outbox_command("show", "Show a message, its attempts and its payload.", show_outbox)
        .add_option("id", choice.id)
        ->required();
    auto& retry =
        add_outbox_command("retry", "Give a message, or the chosen dead letters, another attempt now.", retry_outbox);
    retry.add_flag("--force", outbox_.force, "Also if it is older than the 30 days for which recipients keep ids");
    auto& discard =
        add_outbox_command("discard", "Give up on a message, or on the chosen dead letters.", discard_outbox);
    for (auto* command : {&retry, &discard}) command->add_option("id", choice.id);
    for (auto* command : {&list, &retry, &discard}) {
      command->add_option("--state", choice.state)->check(CLI::IsMember({"pending", "dead", "delivered", "discarded"}));
      command->add_option("--since", choice.since, "Created from then on: a time, or an age such as 2h")
          ->type_name("WHEN");
      command->add_option("--until", choice.until, "Created before then")->type_name("WHEN");
    }
  }

  void add_stock_commands(CLI::App& stock) {
    stock.require_subcommand(1);
    auto& list = add_on_records(stock, "list", "List items by name.", list_stock, stock_);
    list.add_option("--after", stock_.sku, "Start after this item")->type_name("SKU");
    list.add_option("--limit", stock_.limit, "How many at most, or 0 for all; the default is 1000")
        ->check(CLI::NonNegativeNumber);
    auto& set = add_on_records(stock, "set", "Set how many units of an item are on hand.", set_stock, stock_);
    set.add_option("sku", stock_.sku)->required();
    set.add_option("quantity", stock_.quantity)->required();
    add_on_records(stock, "audit", "Check every item against its holds. Fails if one is wrong or short.", audit_stock,
                   stock_);
  }

  CLI::App app_{"Rate limits and safe retries in front of any HTTP API.", "semel"};
  config::Flags flags_;
  KeysOptions keys_;
  OutboxOptions outbox_;
  StockOptions stock_;
  bool print_ = false;
  std::string file_;
  std::function<Result<>()> chosen_;
};

}  // namespace
}  // namespace semel::cli

int main(int count, char** arguments) {
  try {
    return semel::cli::CommandLine().run(count, arguments);
  } catch (const std::exception& failure) {
    std::cerr << "semel: " << failure.what() << '\n';
    return 1;
  }
}
