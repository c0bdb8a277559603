#pragma once

#include "base/text.hpp"
#include "simulation/history.hpp"
#include "simulation/machine.hpp"

namespace semel::simulation {

/// What a seed chooses before its run begins. Each run has its own mix, so that no kind of trouble always hides
/// another.
struct Scenario {
  static constexpr std::uint16_t port = 80;
  static constexpr std::string_view application_name = "application.test";
  static constexpr std::string_view webhook_secret = "the simulation's secret";
  static constexpr Duration upstream_timeout = std::chrono::milliseconds{500};
  static constexpr Duration lease = std::chrono::milliseconds{300};
  static constexpr Duration limit_window = std::chrono::milliseconds{100};
  static constexpr std::size_t max_reply_bytes = 32'768;

  std::size_t operations = 0;
  std::size_t servers = 0;
  std::size_t threads = 0;
  std::size_t clients = 0;
  /// Whether each caller's keys are its own. Otherwise only the fingerprint tells callers apart.
  bool scopes_keys_by_caller = false;
  std::size_t limit_quota = 0;
  Network::Options network;
  Duration longest_work{};
  /// The mean time from one fault to the next. Zero is for a run with none.
  Duration fault_interval{};
  /// One request in so many meets an application that fails, stalls or hangs up.
  std::size_t trouble_one_in = 0;
};

inline Instant instant_of(Time time) { return time.time_since_epoch().count(); }

inline Address address_number(std::size_t number) { return *Address::parse(concat("10.0.0.", number)); }
inline Address application_address() { return address_number(100); }
inline Address server_address(std::size_t index) { return address_number(1 + index); }

/// A JSON body that names a number, and has at least `bytes` bytes. Its padding differs from place to place, so that a
/// piece that is lost, repeated or moved shows.
inline std::string make_body(std::size_t number, std::size_t bytes) {
  auto body = concat(R"({"n":)", number, R"(,"padding":")");
  while (body.size() < bytes) append(body, body.size() + number, "-");
  return body + "\"}";
}

/// The number that such a body names. It is SIZE_MAX for any other text.
inline std::size_t number_in(std::string_view body) {
  cut(body, ':');
  return static_cast<std::size_t>(to_integer(cut(body, ',')).value_or(-1));
}

/// The body of an operation's requests follows from its number, so that the application can check it.
inline std::string request_body(std::size_t number) {
  constexpr std::size_t large_one_in = 997;
  return make_body(number, number % large_one_in == 0 ? 300'000 : number % 64);
}

}  // namespace semel::simulation
