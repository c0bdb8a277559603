#include <csignal>

#include "base/failure.hpp"
#include "base/line_file.hpp"
#include "base/log.hpp"
#include "base/metrics.hpp"
#include "base/process_limits.hpp"
#include "base/text.hpp"
#include "cli/allocator.hpp"
#include "cli/commands.hpp"
#include "instance/instance.hpp"
#include "io/system/platform.hpp"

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

void log_warnings(const Instance& instance) {
  for (const auto& warning : instance.settings().warnings) log::warn(warning);
}

constexpr metrics::Family reloads{"semel_reloads_total", metrics::Kind::counter, "Reloads of the settings."};

void reload(Instance& instance, const config::Flags& flags) {
  auto settings = config::load(flags);
  const auto reloaded = settings ? instance.reload(std::move(*settings)) : settings.error();
  series(reloads, {{"result", reloaded ? "done" : "failed"}}).add();
  if (!reloaded) {
    log::error("reload failed, and the old settings go on: " + reloaded.error().message);
    return;
  }
  log_warnings(instance);
  log::info("reloaded");
}

/// False if the time ran out, or another signal asked to stop.
bool wait_until(const auto& done, Duration timeout, const sigset_t& signals) {
  const Time deadline = steady_clock().now() + timeout;
  const timespec pause{0, 10'000'000};
  while (!done()) {
    const int signal = sigtimedwait(&signals, nullptr, &pause);
    if (signal == SIGINT || signal == SIGTERM || steady_clock().now() >= deadline) return false;
  }
  return true;
}

void drain(Instance& instance, const sigset_t& signals) {
  const auto& settings = instance.settings();
  instance.announce_stop();
  // A load balancer needs a while to see that /readyz fails.
  wait_until([&] { return settings.drain_delay == Duration::zero(); }, settings.drain_delay, signals);
  instance.drain();
  log::info("draining");
  if (!wait_until([&] { return instance.drained(); }, settings.drain_timeout, signals)) {
    log::warn("cutting short the requests that are still running");
  }
}

}  // namespace

Result<> serve(const config::Flags& flags) {
  const auto signals = take_over_signals();
  allow_all_descriptors();
  connect_allocator();
  log::write_in_background();
  auto served = guarded([&] {
    auto settings = or_throw(config::load(flags));
    const auto counters = or_throw(open_counters(settings.counters, IfAway::start_without));
    const auto store = choose_store(settings.ledger);
    auto instance = or_throw(Instance::start(io::system_platform(), std::move(settings), *store, counters));

    log_warnings(instance);
    if (const auto admin = instance.admin_address()) log::info("admin on http://" + admin->text());
    const auto address = concat(instance.settings().tls ? "https://" : "http://", instance.address().text());
    log::info(concat(instance.settings().has_gateway() ? "listening on " + address : "relaying", " with the ledger ",
                     store->name()));
    series(reloads, {{"result", "failed"}});
    int signal = 0;
    while (sigwait(&signals, &signal) == 0 && signal == SIGHUP) reload(instance, flags);
    drain(instance, signals);
  });
  log::stop_writing_in_background();
  log::LineFile::await_all_closed(std::chrono::seconds{2});
  return served;
}

}  // namespace semel::cli
