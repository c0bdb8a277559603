// SEMEL_FUZZ names the target. Besides the sanitizers' findings, each checks what must hold for any input.

#include <cstdlib>
#include <map>

#include "base/units.hpp"
#include "http/http1/reader.hpp"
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

/// The input arrives in pieces of `piece_bytes`. It gives the body, if the message is whole.
template <class Head>
std::optional<std::string> read_message(std::string_view input, std::size_t piece_bytes, bool answers_head_request) {
  http::http1::Reader<Head> reader;
  reader.restart(answers_head_request);
  std::string body;
  std::string_view arrived = input.substr(0, 0);
  while (arrived.end() != input.end() && !reader.is_complete() && !reader.fault()) {
    arrived = {arrived.begin(), arrived.end() + std::min<std::size_t>(piece_bytes, input.end() - arrived.end())};
    if (!reader.read_head(arrived)) continue;
    for (auto piece = reader.read_body(arrived); !piece.empty(); piece = reader.read_body(arrived)) body += piece;
  }
  reader.read_end(true);
  if (!reader.has_head()) return std::nullopt;

  const auto& head = reader.head();
  for (const auto& [name, value] : head.headers) {
    require(http::is_header_name(name) && http::is_header_value(value) && !iequals(name, "Transfer-Encoding"));
  }
  if constexpr (std::is_same_v<Head, http::RequestHead>) {
    require(head.target.find_first_of(" \r\n") == std::string::npos);
    require(!head.has_unknown_length || !head.content_length);
    require(!reader.is_complete() || head.has_unknown_length || body.size() == head.content_length.value_or(0));
  }
  return reader.is_complete() ? std::optional(body) : std::nullopt;
}

void framing(std::string_view input) {
  const auto kind = take_choice(input) % 3;
  const auto read = [&](std::size_t piece_bytes) {
    if (kind == 0) return read_message<http::RequestHead>(input, piece_bytes, false);
    return read_message<http::ResponseHead>(input, piece_bytes, kind == 2);
  };
  const auto at_once = read(input.size());
  const auto in_pieces = read(1 + (input.size() % 7));
  require(!at_once || !in_pieces || at_once == in_pieces);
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
  if (const auto key = rules::parse_idempotency_key(query)) {
    require(printable(*key) == *key && key->size() <= rules::max_key_length);
  }
}

void signatures(std::string_view input) {
  auto scheme = rules::WebhookScheme::of(static_cast<rules::WebhookScheme::Provider>(take_choice(input) % 5));
  require(static_cast<bool>(scheme.add_secret("a2V5")));
  (void)scheme.add_secret(cut(input, '\n'));
  const auto given = cut(input, '\n');
  const auto time = cut(input, '\n');
  const rules::HeaderLookup headers = [&](std::string_view name) { return icontains(name, "time") ? time : given; };
  const Time now{std::chrono::seconds{1'800'000'000}};
  (void)rules::verify_webhook(scheme, headers, input, now);
  if (const auto event = rules::read_webhook_event(scheme, headers, input, scheme.keys.front())) {
    require(event->kind != rules::WebhookEvent::Kind::event || http::is_header_value(event->id));
  }

  http::Headers signature;
  const rules::HeaderLookup only_id = [](std::string_view name) { return name == "webhook-id" ? "id" : ""; };
  const rules::HeaderLookup original = [&](std::string_view name) {
    return name == scheme.header ? "old" : only_id(name);
  };
  const auto add = [&](std::string_view name, std::string_view value) { signature.add(name, value); };
  rules::sign_webhook(add, scheme, original, input, now);
  const rules::HeaderLookup written = [&](std::string_view name) {
    return signature.has(name) ? signature.get(name) : only_id(name);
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
  if (const auto duration = parse_duration(input)) {
    require(static_cast<bool>(parse_duration(format_duration(*duration))));
  }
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
