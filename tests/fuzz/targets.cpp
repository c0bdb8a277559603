// SEMEL_FUZZ names the target. Besides the sanitizers' findings, each checks what must hold for any input.

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstdlib>
#include <map>

#include "base/units.hpp"
#include "http/reader.hpp"
#include "http/task.hpp"
#include "rules/fingerprint.hpp"
#include "rules/keys.hpp"
#include "rules/llm.hpp"
#include "rules/retries.hpp"
#include "rules/routes.hpp"
#include "rules/webhook_event.hpp"
#include "semel/limiter.hpp"

namespace semel {
namespace {

void require(bool holds) {
  if (!holds) std::abort();
}

/// Takes the first byte as a number.
std::size_t take_choice(std::string_view& input) {
  const std::size_t choice = input.empty() ? 0 : static_cast<unsigned char>(input.front());
  input.remove_prefix(input.empty() ? 0 : 1);
  return choice;
}

http::Detached read_message(http::Loop& loop, int socket, http::Reader::Expect expect) {
  http::Signal signal(loop);
  auto stream = http::Stream::accept(loop, socket, false, nullptr);
  stream.watch(&signal);
  http::Reader reader;
  reader.start(expect);
  std::uint64_t size = 0;
  while (true) {
    if (reader.read_head(stream)) {
      for (auto piece = reader.read_body(stream); !piece.empty(); piece = reader.read_body(stream))
        size += piece.size();
    }
    if (reader.done() || reader.fault() || stream.ended()) break;
    co_await signal.wait(http::Instant::max());
  }
  if (reader.has_head()) {
    const auto& head = reader.head();
    for (const auto& [name, value] : head.fields)
      require(http::is_field_name(name) && http::is_field_value(value) && !iequals(name, "Transfer-Encoding"));
    require(head.target.find_first_of(" \r\n") == std::string_view::npos && !(head.chunked && head.content_length));
    require(!reader.done() || expect != http::Reader::Expect::request || head.chunked ||
            size == head.content_length.value_or(0));
  }
  loop.post([&loop] { loop.enter(http::Loop::Phase::draining); });
}

/// Through a real TCP connection on loopback, since that is what a stream takes.
void framing(std::string_view input) {
  static const int listener = [] {
    const int made = socket(AF_INET, SOCK_STREAM, 0);
    const sockaddr_in loopback{AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    require(bind(made, reinterpret_cast<const sockaddr*>(&loopback), sizeof loopback) == 0 && listen(made, 1) == 0);
    return made;
  }();
  const auto expect = static_cast<http::Reader::Expect>(take_choice(input) % 3);
  sockaddr address{};
  socklen_t length = sizeof address;
  const int peer = socket(AF_INET, SOCK_STREAM, 0);
  // libFuzzer's alarm can interrupt a call that waits.
  require(getsockname(listener, &address, &length) == 0 && TEMP_FAILURE_RETRY(connect(peer, &address, length)) == 0);
  require(write(peer, input.data(), input.size()) == std::ssize(input) && shutdown(peer, SHUT_WR) == 0);
  const int accepted = static_cast<int>(TEMP_FAILURE_RETRY(accept(listener, nullptr, nullptr)));
  // Closing then resets, which leaves no port waiting.
  const linger reset{1, 0};
  setsockopt(accepted, SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
  http::Loop loop;
  read_message(loop, accepted, expect);
  loop.run();
  close(peer);
}

void routes(std::string_view input) {
  rules::Router router;
  std::vector<rules::RoutePattern> patterns;
  for (const auto text : {cut(input, '\n'), {"/login"}, {"POST /a/{id}/b"}, {"/a/{rest...}"}}) {
    if (const auto pattern = rules::RoutePattern::parse(text)) router.add(patterns.emplace_back(*pattern));
  }
  const auto path = concat("/", input);
  const auto match = router.match("POST", path);
  if (match.route) rules::route_parameter(patterns.at(*match.route), match.segments, "rest");
  require(path.ends_with(rules::without_segments(path, 1)));
  rules::climbs_out(path);
  require(match.ambiguous || router.match("POST", "/" + path).route == match.route);
}

void fingerprints(std::string_view input) {
  constexpr std::array<std::string_view, 3> types{"application/json", "application/x-www-form-urlencoded",
                                                  "multipart/form-data; boundary=b"};
  const auto choice = take_choice(input) % 4;
  const auto type = choice < types.size() ? types.at(choice) : cut(input, '\n');
  const auto query = cut(input, '\n');
  const auto first = rules::fingerprint({"POST", "a", "/", query, type, input});
  if (first) require(*first != *rules::fingerprint({"PUT", "a", "/", query, type, input}));
  if (const auto key = rules::parse_idempotency_key(query))
    require(printable(*key) == *key && key->size() <= rules::max_key_length);
}

void signatures(std::string_view input) {
  auto scheme = rules::WebhookScheme::of(static_cast<rules::WebhookScheme::Provider>(take_choice(input) % 5));
  require(static_cast<bool>(scheme.add_secret("a2V5")));
  (void)scheme.add_secret(cut(input, '\n'));
  const auto given = cut(input, '\n');
  const auto time = cut(input, '\n');
  const rules::Headers headers = [&](std::string_view name) { return icontains(name, "time") ? time : given; };
  const Time now{std::chrono::seconds{1'800'000'000}};
  (void)rules::verify_webhook(scheme, headers, input, now);
  if (const auto event = rules::read_webhook_event(scheme, headers, input, scheme.keys.front()))
    require(event->kind != rules::WebhookEvent::Kind::event || http::is_field_value(event->id));

  std::string lines;
  const rules::Headers only_id = [](std::string_view name) { return name == "webhook-id" ? "id" : ""; };
  const rules::Headers original = [&](std::string_view name) { return name == scheme.header ? "old" : only_id(name); };
  rules::sign_webhook(lines, scheme, original, input, now);
  const rules::Headers written = [&](std::string_view name) {
    const auto at = lines.find(concat(name, ": "));
    auto rest = at == std::string::npos ? only_id(name) : std::string_view(lines).substr(at + name.size() + 2);
    return cut(rest, '\r');
  };
  require(rules::verify_webhook(scheme, written, input, now) &&
          !rules::verify_webhook(scheme, written, concat(input, " "), now));
}

void usage(std::string_view input) {
  const auto step = take_choice(input) + 1;
  const auto call = LlmCall::read(input);
  require(call.characters >= 0 && call.max_output.value_or(0) >= 0);
  if (std::string body(input); call.streams) rules::ask_for_usage(body, call);
  for (const auto form :
       {UsageReader::Form::json, UsageReader::Form::events, UsageReader::Form::events_without_usage}) {
    UsageReader reader(form);
    std::string passed;
    for (std::size_t at = 0; at < input.size(); at += step) passed += reader.read(input.substr(at, step));
    passed += reader.read({});
    require(passed == input || (form == UsageReader::Form::events_without_usage && passed.size() < input.size()));
    require(reader.usage().total() >= 0);
  }
}

void units(std::string_view input) {
  const auto algorithm = static_cast<Algorithm>(take_choice(input) % 3);
  if (const auto duration = parse_duration(input))
    require(static_cast<bool>(parse_duration(format_duration(*duration))));
  if (const auto size = parse_size(input)) require(*size >= 0);
  const auto pause = rules::read_retry_after(input, Time{std::chrono::days{20'000}});
  require(pause >= Duration::zero() && pause <= std::chrono::days{1});
  (void)Network::parse(input);
  const auto limit = Limit::parse(input, algorithm);
  if (!limit) return;
  Limiter limiter(*limit, {.max_memory = 1'024});
  require(limiter.acquire("", Time{}, limit->capacity()) && !limiter.acquire("", Time{}));
}

}  // namespace
}  // namespace semel

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  static const auto target =
      std::map<std::string_view, void (*)(std::string_view)>{
          {"framing", semel::framing},       {"routes", semel::routes}, {"fingerprints", semel::fingerprints},
          {"signatures", semel::signatures}, {"usage", semel::usage},   {"units", semel::units}}
          .at(std::getenv("SEMEL_FUZZ") != nullptr ? std::getenv("SEMEL_FUZZ") : "");
  target({data, size});
  return 0;
}
