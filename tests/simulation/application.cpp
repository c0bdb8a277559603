#include "simulation/application.hpp"

#include "base/failure.hpp"
#include "simulation/bodies.hpp"

namespace semel::simulation {

using namespace std::chrono_literals;

Application::Application(World& world, const Scenario& scenario, History& history)
    : world_(world),
      scenario_(scenario),
      history_(history),
      options_{.client_timeout = 5s, .idle_timeout = 2s},
      listener_(loop_, capacity_.counting(
                           [this](const io::Accepted& accepted) { http::serve(downstreams_, accepted, *this); })) {
  capacity_.max_connections = 100'000;
  capacity_.memory.set_limit(std::int64_t{1} << 40);
  world.names[std::string(Scenario::application_name)] = application_address();
  or_throw(listener_.open({"", Scenario::port}));
  loop_.start();
}

Application::~Application() {
  loop_.post([this] { listener_.close(); });
  loop_.enter(io::Loop::Phase::aborting);
  loop_.join();
}

io::Task<> Application::handle(http::ServerStream& stream) {
  auto& signal = stream.signal();
  const auto body = co_await read_whole_body(stream, signal, signal.now() + options_.client_timeout);
  if (!body) co_return;
  const auto conduct = choose_conduct();
  const auto execution = begin_execution(stream.request(), *body, conduct);

  auto& random = world_.scheduler.random;
  const Duration work = conduct == Conduct::stalls
                            ? random.between(Scenario::upstream_timeout / 2, Scenario::upstream_timeout * 3)
                            : random.of_any_order(50us, 5ms);
  co_await signal.sleep_until(signal.now() + work);
  history_.executions[execution].ended_at = instant_of(world_.now());
  if (conduct != Conduct::hangs_up) co_await respond(stream, execution, conduct);
}

Application::Conduct Application::choose_conduct() {
  using enum Conduct;
  auto& random = world_.scheduler.random;
  if (!behaves_ && random.one_in(scenario_.trouble_one_in)) {
    return random.one_of({refuses, fails, stalls, hangs_up, breaks_off});
  }
  return random.one_in(50) ? streams : succeeds;
}

std::size_t Application::begin_execution(const http::RequestHead& head, const std::string& body, Conduct conduct) {
  Execution execution{.began_at = instant_of(world_.now()), .status = 201};
  // A client may send another operation's body, so its try says which operation is meant.
  const auto try_index = to_integer(head.headers.get("X-Request-Id"));
  execution.try_index = try_index.value_or(0);
  execution.operation = try_index ? history_.tries.at(*try_index).operation : number_in(body);
  execution.was_intact = head.is("GET") || body == request_body(number_in(body));
  if (conduct == Conduct::refuses) execution.status = 402;
  if (conduct == Conduct::fails) execution.status = 500;
  execution.misbehaved = conduct >= Conduct::stalls;
  history_.executions.push_back(execution);
  return history_.executions.size() - 1;
}

io::Task<> Application::respond(http::ServerStream& stream, std::size_t execution, Conduct conduct) {
  auto& random = world_.scheduler.random;
  const std::size_t size = random.one_in(300) ? random.below(Scenario::max_reply_bytes * 2) : random.below(100);
  const auto body = make_body(execution, size);
  history_.executions[execution].body_hash = std::hash<std::string>()(body);
  history_.executions[execution].body_bytes = body.size();

  http::ResponseHead head{history_.executions[execution].status};
  const bool is_in_two_parts =
      conduct == Conduct::streams || conduct == Conduct::stalls || conduct == Conduct::breaks_off;
  head.headers.add("Content-Type", is_in_two_parts && random.one_in(2) ? "text/event-stream" : "application/json");
  if (!is_in_two_parts || random.one_in(2)) head.content_length = body.size();
  if (random.one_in(500)) stream.close_after();
  stream.send_head(head);

  std::string_view rest = body;
  if (is_in_two_parts) {
    const auto first_part = rest.substr(0, random.below(rest.size()));
    rest.remove_prefix(first_part.size());
    stream.write_body(first_part);
    stream.flush();
    const Duration pause = conduct == Conduct::stalls ? random.of_any_order(10ms, Scenario::upstream_timeout * 2) : 1ms;
    co_await stream.signal().sleep_until(stream.signal().now() + pause);
  }
  if (conduct != Conduct::breaks_off) stream.end_body(rest);
}

}  // namespace semel::simulation
