// The client, the server and the loop under them, on simulated time.

#include "http/call.hpp"

#include "http/server.hpp"
#include "simulation/bodies.hpp"
#include "simulation/machine.hpp"
#include "support.hpp"

namespace semel::http {
namespace {

/// Its server echoes a body, unless the path asks for something else.
class Calls : public testing::Test, Handler {
 protected:
  Calls() {
    world.longest_work = 1ms;
    world.names["server"] = server_address;
    capacity_.max_connections = 100;
    EXPECT_TRUE(listener_.open({"", 80}));
    server_loop_.start();
    client_loop_.start();
  }

  void TearDown() override {
    server_loop_.post([this] { listener_.close(); });
    for (auto* loop : {&client_loop_, &server_loop_}) {
      loop->enter(io::Loop::Phase::aborting);
      loop->join();
    }
  }

  /// Gives the response's body. It waits for at most a second of silence.
  Result<std::string> post(const std::string& path, const std::string& body, bool idempotent = false) {
    std::optional<Result<std::string>> result;
    client_loop_.post([&] { call(path, body, idempotent, result); });
    EXPECT_TRUE(world.scheduler.run_until([&] { return result.has_value(); }, world.now() + 1min));
    return std::move(*result);
  }

  const Address server_address = *Address::parse("10.0.0.1");
  simulation::World world{1, {.longest_delay = 1ms, .window_bytes = 4'096, .split_one_in = 2}};
  simulation::Machine server_machine{world, server_address};
  simulation::Machine client_machine{world, *Address::parse("10.0.0.2")};
  int requests = 0;
  /// So many of the next requests have their connection closed without a response.
  int hang_ups = 0;

 private:
  io::Detached call(const std::string& path, const std::string& body, bool idempotent,
                    std::optional<Result<std::string>>& result) {
    io::Signal signal(client_loop_);
    Call call(client_, origin_, signal, {.timeout = 1s, .idempotent = idempotent});
    auto progress = co_await call.connect();
    if (progress) {
      call.send({"POST", path, "server"}, body);
      const Call::Deadline deadline = [&] { return call.stream().active_at() + 1s; };
      progress = co_await call.receive_head(deadline);
    }
    if (progress) {
      auto whole = co_await simulation::read_whole_body(call.stream(), signal, signal.now() + 30s);
      result = whole ? Result(std::move(*whole)) : call.error();
    } else {
      result = progress.error();
    }
  }

  const ServerOptions& options() const override { return options_; }
  void refuse(ServerStream& /*stream*/, const Fault& /*fault*/) override {}

  io::Task<> handle(ServerStream& stream) override {
    auto& signal = stream.signal();
    auto body = co_await simulation::read_whole_body(stream, signal, Time::max());
    ++requests;
    if (stream.request().target == "/silent") co_await signal.sleep_until(signal.now() + 10s);
    if (hang_ups > 0) {
      --hang_ups;
    } else if (body) {
      stream.respond({200}, std::move(*body));
    }
  }

  ServerOptions options_{.client_timeout = 1min, .idle_timeout = 1min};
  Capacity capacity_{1, 10, 1};
  io::Loop server_loop_{server_machine.platform()};
  Downstreams downstreams_{server_loop_, capacity_};
  io::Listener listener_{
      server_loop_, capacity_.counting([this](const io::Accepted& accepted) { serve(downstreams_, accepted, *this); })};
  io::Loop client_loop_{client_machine.platform()};
  Client client_{client_loop_, 10};
  Origin origin_{.server = {"server", 80}, .pool_name = "server"};
};

TEST_F(Calls, ALargeBodyGetsThroughASmallWindowAndLeavesItsConnectionForTheNext) {
  std::string body;
  while (body.size() < 1'000'000) append(body, body.size(), " ");
  EXPECT_TRUE(*post("/", body) == body);
  EXPECT_EQ(*post("/", "again"), "again");
  EXPECT_EQ(client_machine.host()->ends.size(), 1);
}

TEST_F(Calls, AnErrorSaysWhetherTheRequestCanHaveBeenSent) {
  hang_ups = 1;
  EXPECT_EQ(post("/", "a").error().kind, Error::Kind::outcome_unknown);
  EXPECT_EQ(post("/silent", "a").error().kind, Error::Kind::outcome_unknown);
  server_machine.crash(false);
  EXPECT_EQ(post("/", "a").error().kind, Error::Kind::failed);
  EXPECT_EQ(requests, 2);
}

TEST_F(Calls, OnlyAnIdempotentRequestGoesAgainAndOnlyOnce) {
  for (const auto [idempotent, closed, expected] : {std::array{0, 1, 1}, {1, 1, 2}, {1, 2, 2}}) {
    ASSERT_TRUE(post("/", "opens a connection"));
    requests = 0;
    hang_ups = closed;
    EXPECT_EQ(static_cast<bool>(post("/", "a", idempotent == 1)), closed < expected);
    EXPECT_EQ(requests, expected);
  }
}

TEST_F(Calls, SilenceIsTimedFromTheRequestAndNotFromTheConnectionsLastUse) {
  ASSERT_TRUE(post("/", "opens a connection"));
  world.scheduler.run_for(20s);
  const Time began = world.now();
  EXPECT_FALSE(post("/silent", "a", true));
  EXPECT_GE(world.now() - began, 1s);
  EXPECT_LT(world.now() - began, 1'010ms);
}

TEST_F(Calls, ANameThatStopsResolvingKeepsItsLastAddress) {
  world.names_fail_until = world.now() + 1s;
  EXPECT_NE(post("/", "a").error().message.find("does not resolve"), std::string::npos);
  world.scheduler.run_for(1s);
  ASSERT_TRUE(post("/", "a"));
  world.names_fail_until = Time::max();
  world.scheduler.run_for(2min);
  EXPECT_TRUE(post("/", "a"));
}

TEST_F(Calls, AResponseThatCameWhileTheProcessWasFrozenIsNoTimeOut) {
  ASSERT_TRUE(post("/", "opens a connection"));
  server_machine.frozen_until = world.now() + 100ms;
  world.scheduler.at(world.now() + 50ms, [this] { client_machine.frozen_until = world.now() + 5s; });
  EXPECT_EQ(*post("/", "a"), "a");
}

}  // namespace
}  // namespace semel::http
