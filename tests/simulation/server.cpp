#include "simulation/server.hpp"

#include <sys/mman.h>

#include "base/digest.hpp"
#include "base/units.hpp"
#include "config/load.hpp"
#include "io/system/epoll.hpp"

namespace semel::simulation {
namespace {

using namespace std::chrono_literals;

std::string quoted(Duration time) { return concat("\"", format_duration(time), "\""); }

std::string settings_text(const Scenario& scenario, Plant plant) {
  const auto url = concat("http://", Scenario::application_name);
  const auto quota = scenario.limit_quota + (plant == Plant::loose_limit ? 1 : 0);
  // A longer outage makes dead letters.
  const auto delivery = concat("lease = ", quoted(Scenario::lease), R"(, timeout = "400ms", concurrency = 16)",
                               R"(, retry = ["10ms", "50ms", "100ms", "200ms", "500ms"])");
  std::string text;
  const auto line = [&](const auto&... parts) { append(text, parts..., "\n"); };
  line(R"(listen = "0.0.0.0:)", Scenario::port, "\"");
  line(R"(upstream = ")", url, "\"");
  line("threads = ", scenario.threads);
  line("upstream_timeout = ", quoted(Scenario::upstream_timeout));
  line("idempotency.lease = ", quoted(Scenario::lease));
  line(R"(idempotency.wait = "20ms")");
  line("idempotency.max_reply_size = ", Scenario::max_reply_bytes);
  if (scenario.scopes_keys_by_caller) line(R"(identity.api_key = "Authorization")");
  line(R"(limit.everyone = { by = [], rate = ")", quota, "/", format_duration(Scenario::limit_window), "\" }");
  line(R"(destination.warehouse = { url = ")", url, R"(/messages", )", delivery, R"(, secrets = ["whsec_)",
       to_base64(concat(Scenario::webhook_secret, Scenario::webhook_secret)), "\"] }");
  line("route = [");
  line(R"({ match = "POST /repeatable", idempotency = { mode = "repeatable" } },)");
  line(R"({ match = "GET /limited", limits = ["everyone"], cost = )", plant == Plant::double_charges ? 2 : 1, " },");
  line(R"({ match = "POST /webhook", webhook = { provider = "github", secrets = [")", Scenario::webhook_secret, "\"], ",
       delivery, " } },");
  line("]");
  return text;
}

}  // namespace

config::Settings make_settings(const Scenario& scenario, Plant plant) {
  const auto text = settings_text(scenario, plant);
  const io::Descriptor file(memfd_create("settings", 0));
  if (write(file.get(), text.data(), text.size()) != std::ssize(text)) throw Failure("the settings cannot be written");
  return or_throw(config::load({.config = concat("/proc/self/fd/", file.get())}));
}

Server::Server(World& world, const Address& address, sqlite3* database, const config::Settings& settings, Plant plant)
    : world_(world), address_(address), database_(database), settings_(settings), plant_(plant) {
  start();
}

void Server::start() {
  ++processes_;
  store_faults_.crashes_after_commit = false;
  machine_ = std::make_unique<Machine>(world_, address_);
  const auto store = make_faulty_store(database_, *machine_, store_faults_, plant_);
  instance_ = or_throw(Instance::start(machine_->platform(), settings_, *store, nullptr));
}

void Server::supervise() {
  if (!instance_) {
    if (world_.now() >= start_at_) start();
    return;
  }
  const bool has_drained = stop_by_ && (instance_->drained() || world_.now() >= *stop_by_);
  if (machine_->is_up() && !has_drained) return;
  instance_.reset();
  machine_.reset();
  stop_by_.reset();
  start_at_ = world_.now() + world_.scheduler.random.of_any_order(1ms, 200ms);
}

void Server::reload() {
  if (machine() != nullptr && !stop_by_) or_throw(instance_->reload(settings_));
}

void Server::drain() {
  if (stop_by_) return;
  instance_->drain();
  stop_by_ = world_.now() + world_.scheduler.random.of_any_order(1ms, 1s);
}

}  // namespace semel::simulation
