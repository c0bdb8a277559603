#include <csignal>

#include "admin/server.hpp"
#include "base/log.hpp"
#include "base/process_limits.hpp"
#include "base/text.hpp"
#include "cli/allocator.hpp"
#include "cli/commands.hpp"
#include "gateway/server.hpp"
#include "ledger/failure.hpp"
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

void log_warnings(const gateway::Server& server) {
  for (const auto& warning : server.settings().warnings) log::warn(warning);
}

constexpr metrics::Family reloads{"semel_reloads_total", metrics::Kind::counter, "Reloads of the settings."};

/// What runs. The admin listener is optional.
struct Parts {
  gateway::Server& server;
  relay::Service& relay;
  admin::Server* admin;
};

void reload(const Parts& parts, const config::Flags& flags) {
  auto settings = config::load(flags);
  const auto reloaded = settings ? parts.server.reload(std::move(*settings)) : settings.error();
  series(reloads, {{"result", reloaded ? "done" : "failed"}}).add();
  if (!reloaded) return log::error("reload failed, and the old settings go on: " + reloaded.error().message);
  parts.relay.use(parts.server.plan()->targets);
  if (parts.admin != nullptr) parts.admin->use(parts.server.plan());
  log_warnings(parts.server);
  log::info("reloaded");
}

/// False if the time ran out, or another signal asked to stop.
bool wait_until(const auto& done, Duration patience, const sigset_t& signals) {
  const Time deadline = steady_clock().now() + patience;
  const timespec pause{0, 10'000'000};
  while (!done()) {
    const int signal = sigtimedwait(&signals, nullptr, &pause);
    if (signal == SIGINT || signal == SIGTERM || steady_clock().now() >= deadline) return false;
  }
  return true;
}

void drain(const Parts& parts, const sigset_t& signals) {
  const auto& settings = parts.server.settings();
  if (parts.admin != nullptr) parts.admin->begin_draining();
  // A load balancer needs a while to see that /readyz fails.
  wait_until([&] { return settings.drain_delay == Duration::zero(); }, settings.drain_delay, signals);
  parts.server.drain();
  parts.relay.drain();
  log::info("draining");
  if (!wait_until([&] { return parts.server.drained() && parts.relay.drained(); }, settings.drain_timeout, signals)) {
    log::warn("cutting short the requests that are still running");
  }
}

}  // namespace

Result<> serve(const config::Flags& flags) {
  const auto signals = take_over_signals();
  allow_all_descriptors();
  connect_allocator();
  log::write_in_background();
  auto served = ledger::guarded([&] {
    using ledger::or_throw;
    auto settings = or_throw(config::load(flags));
    const auto counters = or_throw(open_counters(settings.counters, IfAway::start_without));
    const auto store = choose_store(settings.ledger);
    ledger::KeyLedger keys(or_throw(store->open_keys(ledger::Store::User::service)), steady_clock(),
                           settings.max_ledger_size);
    auto messages = or_throw(store->open_ledger(ledger::Store::User::service));
    const auto server = or_throw(gateway::Server::start(std::move(settings), counters, keys));
    const auto admin =
        server->settings().admin ? or_throw(admin::Server::start(server->plan(), server->common(), *store)) : nullptr;
    const relay::Bounds bounds{server->common().sizing.relay_attempts,
                               static_cast<std::int64_t>(server->settings().max_buffered / 4)};
    relay::Service relay(std::move(messages), server->plan()->targets, bounds);

    log_warnings(*server);
    if (admin) log::info("admin on http://" + admin->address().text());
    const auto address = concat(server->settings().tls ? "https://" : "http://", server->address().text());
    log::info(concat(server->settings().has_gateway() ? "listening on " + address : "relaying", " with the ledger ",
                     store->name()));
    const Parts parts{*server, relay, admin.get()};
    series(reloads, {{"result", "failed"}});
    for (int signal = 0; sigwait(&signals, &signal) == 0 && signal == SIGHUP;) reload(parts, flags);
    drain(parts, signals);
  });
  log::stop_writing_in_background();
  log::LineFile::await_all_closed(std::chrono::seconds{2});
  return served;
}

}  // namespace semel::cli
