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
      auto& command = add(keys, name, description, [this, action] { return action(flags_, keys_); });
      command.add_option("--tenant", keys_.tenant, "Only this tenant's");
      command.add_option("--principal", keys_.principal, "Only this caller's");
      command.add_option("--use-case", keys_.use_case, "Only those of this use case");
      command.add_flag("--json", keys_.json, "Print JSON");
      return command;
    };
    auto& list = add_keys_command("list", "List keys, newest first.", list_keys);
    list.add_option("--state", keys_.state)
        ->check(CLI::IsMember({"running", "finished", "unknown", "not_kept", "repeatable"}));
    list.add_option("--limit", keys_.limit, "How many at most; the default is 100")->check(CLI::Range(1, 1'000'000));

    auto& show = add_keys_command("show", "Show a key and its stored reply.", show_key);
    auto& resolve =
        add_keys_command("resolve", "The request took effect: store the reply that retries get.", resolve_key);
    auto& release = add_keys_command("release", "The request did not take effect: let a retry run it.", release_key);
    for (auto* command : {&show, &resolve, &release}) {
      command->add_option("key", keys_.name, "The Idempotency-Key, or the id that list prints")->required();
    }
    for (auto* command : {&resolve, &release}) command->add_flag("--force", keys_.force, "Also if the key is finished");
    resolve.add_option("--status", keys_.status, "The reply's status")->required()->check(CLI::Range(200, 599));
    auto* body = resolve.add_option("--body", keys_.body, "The reply's body; JSON, unless a --header says otherwise");
    resolve.add_option("--body-file", keys_.body_file, "The same, from a file")->type_name("FILE")->excludes(body);
    resolve.add_option("--header", keys_.headers, "\"Name: value\"; may be repeated")->allow_extra_args(false);
  }

  void add_stock_commands(CLI::App& stock) {
    stock.require_subcommand(1);
    const auto add_stock_command = [&](const char* name, const char* description, auto action) -> CLI::App& {
      auto& command = add(stock, name, description, [this, action] { return action(flags_, stock_); });
      command.add_flag("--json", stock_.json, "Print JSON");
      return command;
    };
    auto& list = add_stock_command("list", "List items by name.", list_stock);
    list.add_option("--after", stock_.sku, "Start after this item")->type_name("SKU");
    list.add_option("--limit", stock_.limit, "How many at most; the default is 1000")->check(CLI::Range(1, 1'000'000));
    auto& set = add_stock_command("set", "Set how many units of an item are on hand.", set_stock);
    set.add_option("sku", stock_.sku)->required();
    set.add_option("quantity", stock_.quantity)->required();
    add_stock_command("audit", "Check every item against its holds. Fails if one is wrong or short.", audit_stock);
  }

  CLI::App app_{"Rate limits and safe retries in front of any HTTP API.", "semel"};
  config::Flags flags_;
  KeysOptions keys_;
  StockOptions stock_;
  bool print_ = false;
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
