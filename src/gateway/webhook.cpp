#include "base/json.hpp"
#include "gateway/forward.hpp"
#include "gateway/phases.hpp"
#include "gateway/reply.hpp"
#include "gateway/whole_body.hpp"
#include "rules/webhook_event.hpp"

namespace semel::gateway {
namespace {

/// How long an event takes up space, as a rule.
constexpr Duration delivered_retention = std::chrono::days{7};

/// A provider may send one event to two of a route's URLs, and then means both.
std::string place_in_route(const Request& request) {
  const auto& pattern = request.route_settings().pattern;
  std::string place;
  for (const auto& [kind, name] : pattern.segments) {
    if (kind != rules::RoutePattern::Kind::literal)
      append_delimited(place, rules::route_parameter(pattern, request.segments, name).value_or(""));
  }
  return place;
}

/// Only names that can be nothing else. A provider may well put what the application needs in "X-Event-Key".
bool is_stored_nowhere(const Request& request, std::string_view header) {
  static const rules::NamePatterns well_known("X-Api-Key Api-Key X-Auth-Token X-Access-Token");
  const auto& settings = request.route_settings().idempotency;
  return settings.names_credential(header) || (!settings.credential_headers && well_known.matches(header));
}

/// Events with one id and different values of `place` are different events.
void describe_event(const Request& request, const config::DestinationSettings& settings, const std::string& id,
                    const std::string& place, ledger::Event& event) {
  event.attempt.digest = rules::webhook_event_digest(settings.destination.name, place, id);
  event.message.destination = settings.destination.name;
  event.message.id = place.empty() ? id : concat(id, "@", to_hex(bytes_of(event.attempt.digest).substr(0, 8)));

  const auto& scheme = *settings.scheme;
  event.head = concat(request.head.method, " ");
  append_upstream_head(event.head, request, [&](std::string_view name) {
    return is_stored_nowhere(request, name) && !scheme.writes(name) && !iequals(name, scheme.id_header);
  });
  http::append_field(event.head, "Semel-Event-Id", event.message.id);
}

/// The first event with an id is stored under that id alone, which is where 0.1 looks for it too.
http::Task<> store_event(Request& request, const config::DestinationSettings& settings,
                         const rules::WebhookEvent& named, ledger::Event& event) {
  const auto place = place_in_route(request);
  const auto source = http::hash_caller(settings.destination.name);
  event.writer = {source, source + http::hash_caller(place)};
  event.retention = delivered_retention;
  event.variant = named.variant;
  describe_event(request, settings, named.id, place, event);
  co_await request.services.ledger.commit(event);
  if (event.failure || !event.known_variant || rules::is_same_event(*event.known_variant, named.variant)) co_return;
  describe_event(request, settings, named.id, concat(place, "/", rules::lasting_part(named.variant)), event);
  co_await request.services.ledger.commit(event);
}

void acknowledge(Request& request, std::string_view outcome, std::string_view body) {
  request.outcome = outcome;
  append(request.exchange.begin_reply(200, "OK"), "Date: ", http::current_date(),
         "\r\nContent-Type: application/json\r\n", outcome == "replayed" ? "Idempotent-Replayed: true\r\n" : "",
         request.standing.fields);
  request.exchange.end_with(body);
}

}  // namespace

http::Task<Refusal> accept_webhook(Request& request, Admission& admission) {
  const auto& webhook = *request.route_settings().webhook;
  const auto& settings = request.settings().destinations[webhook.destination];
  bool ambiguous = false;
  const rules::Headers headers = [&](std::string_view name) {
    const auto found = request.head.find(name);
    ambiguous = ambiguous || found.count > 1;
    return found.value;
  };
  BufferShare share(request.services.clients.capacity(), request.caller);
  ledger::Event event;
  auto& body = event.message.payload;
  auto refusal = co_await read_whole_body(request.exchange, webhook.max_size, share, body);
  Result<rules::WebhookEvent> named;
  const auto verify = [&] {
    const auto key = rules::verify_webhook(*settings.scheme, headers, body, wall_clock().now());
    if (!key) refusal = Problem{401, "SIGNATURE_INVALID", key.error().message};
    if (!settings.scheme->id_header.empty())
      rules::provider_header(*settings.scheme, headers, settings.scheme->id_header);
    if (ambiguous) refusal = Problem{401, "SIGNATURE_INVALID", "A header of the signature was sent more than once."};
    if (!refusal) named = rules::read_webhook_event(*settings.scheme, headers, body, *key);
  };
  if (!refusal) co_await Examination(request, body, verify);
  // Forgers must not use up what the provider needs, so the two are never charged to one counter.
  std::vector<std::size_t> limits = refusal ? request.route_settings().limits : webhook.limits;
  if (refusal) std::erase_if(limits, [&](std::size_t index) { return std::ranges::count(webhook.limits, index) > 0; });
  if (auto limited = co_await apply_limits(request, limits, admission)) co_return std::move(limited);
  if (refusal) co_return std::move(refusal);

  if (!named) co_return Problem{400, "EVENT_ID_MISSING", named.error().message};
  if (named->kind == rules::WebhookEvent::Kind::challenge) {
    acknowledge(request, "challenge", concat(R"({"challenge":)", json_quoted(named->challenge), "}\n"));
    co_return std::nullopt;
  }
  if (named->kind == rules::WebhookEvent::Kind::question) {
    request.whole_body = &body;
    auto forwarding = forward(request);
    refusal = co_await forwarding;
    request.whole_body = nullptr;
    co_return std::move(refusal);
  }
  request.key = named->id;
  co_await store_event(request, settings, *named, event);
  if (event.failure) co_return not_recorded(event, "The event was not stored. Send it again.");
  acknowledge(request, event.known_variant ? "replayed" : "accepted", "{\"received\":true}\n");
  co_return std::nullopt;
}

}  // namespace semel::gateway
