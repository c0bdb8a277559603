#include <sys/resource.h>

#include <csignal>

#include "base/log.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "gateway/server.hpp"
#include "relay/service.hpp"

namespace semel::cli {
namespace {

/// Threads inherit the mask, so with this done first, signals reach only the thread that asks for them.
sigset_t take_over_signals() {
  // A write that fails is handled where it is made, and must not end the process.
  (void)std::signal(SIGPIPE, SIG_IGN);
  (void)std::signal(SIGXFSZ, SIG_IGN);
  sigset_t signals;
  sigemptyset(&signals);
  for (const int each : {SIGHUP, SIGINT, SIGTERM}) sigaddset(&signals, each);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return signals;
}

void allow_all_descriptors() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

void log_warnings(const gateway::Server& server) {
  for (const auto& warning : server.settings().warnings) log::warn(warning);
}

void reload(gateway::Server& server, relay::Service& relay, const config::Flags& flags) {
  auto settings = config::load(flags);
  const auto reloaded = settings ? server.reload(std::move(*settings)) : settings.error();
  if (!reloaded) return log::error("reload failed, and the old settings go on: " + reloaded.error().message);
  relay.use(server.targets());
  log_warnings(server);
  log::info("reloaded");
}

void drain(gateway::Server& server, relay::Service& relay, const sigset_t& signals) {
  server.drain();
  relay.drain();
  log::info("draining");
  const Time deadline = steady_clock().now() + server.settings().drain_timeout;
  const timespec pause{0, 10'000'000};
  while (!server.drained() || !relay.drained()) {
    const int signal = sigtimedwait(&signals, nullptr, &pause);
    if (signal == SIGINT || signal == SIGTERM || steady_clock().now() >= deadline) {
      return log::warn("cutting short the requests that are still running");
    }
  }
}

}  // namespace

Result<> serve(const config::Flags& flags) {
  const auto signals = take_over_signals();
  allow_all_descriptors();
  auto settings = config::load(flags);
  if (!settings) return settings.error();
  const auto counters = open_counters(settings->counters);
  if (!counters) return counters.error();
  const auto store = choose_store(settings->ledger);
  auto keys = store->open_keys(ledger::Store::User::service);
  if (!keys) return keys.error();
  auto messages = store->open_ledger(ledger::Store::User::service);
  if (!messages) return messages.error();
  ledger::KeyLedger ledger(std::move(*keys), steady_clock());
  const auto started = gateway::Server::start(std::move(*settings), *counters, ledger);
  if (!started) return started.error();

  auto& server = **started;
  relay::Service relay(std::move(*messages), server.targets());
  log_warnings(server);
  const auto address = concat(server.settings().tls ? "https://" : "http://", server.address().text());
  log::info(concat(server.settings().has_gateway() ? "listening on " + address : "relaying", " with the ledger ",
                   store->name()));
  for (int signal = 0; sigwait(&signals, &signal) == 0 && signal == SIGHUP;) reload(server, relay, flags);
  drain(server, relay, signals);
  return {};
}

}  // namespace semel::cli
