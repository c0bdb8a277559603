#include "base/json.hpp"
#include "gateway/forward.hpp"
#include "gateway/phases.hpp"
#include "gateway/whole_body.hpp"

namespace semel::gateway {
namespace {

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

void describe_event(const Request& request, const config::DestinationSettings& settings, const std::string& id,
                    ledger::Event& event) {
  const auto place = place_in_route(request);
  event.attempt.digest = rules::webhook_event_digest(settings.destination.name, place, id);
  event.message.destination = settings.destination.name;
  event.message.id = place.empty() ? id : concat(id, "@", to_hex(bytes_of(event.attempt.digest).substr(0, 8)));

  const auto& scheme = *settings.scheme;
  append(event.head, request.head.method, " ");
  append_upstream_head(event.head, request, [&](std::string_view name) {
    return request.route_settings().idempotency.is_credential(name) && !scheme.writes(name) &&
           !iequals(name, scheme.id_header);
  });
  http::append_field(event.head, "Semel-Event-Id", event.message.id);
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
  BufferShare share(request.services.buffered_bytes, request.settings().max_buffered);
  ledger::Event event;
  auto& body = event.message.payload;
  auto refusal = co_await read_whole_body(request.exchange, webhook.max_size, share, body);
  Result<rules::WebhookEvent> named;
  const auto verify = [&] {
    const auto verified = rules::verify_webhook(*settings.scheme, headers, body, wall_clock().now());
    if (!verified) refusal = Problem{401, "SIGNATURE_INVALID", verified.error().message};
    if (!settings.scheme->id_header.empty()) headers(settings.scheme->id_header);
    if (ambiguous) refusal = Problem{401, "SIGNATURE_INVALID", "A header of the signature was sent more than once."};
    if (!refusal) named = rules::read_webhook_event(*settings.scheme, headers, body);
  };
  if (!refusal) co_await Examination(request, body, verify);
  // Forgers must not use up what the provider needs, so the two are never charged to one counter.
  std::vector<std::size_t> limits = refusal ? request.route_settings().limits : webhook.limits;
  if (refusal) std::erase_if(limits, [&](std::size_t index) { return std::ranges::count(webhook.limits, index) > 0; });
  if (auto limited = co_await apply_limits(request, limits, admission)) co_return std::move(limited);
  if (refusal) co_return std::move(refusal);

  if (!named) co_return Problem{400, "EVENT_ID_MISSING", named.error().message};
  if (named->challenge) {
    acknowledge(request, "challenge", concat(R"({"challenge":)", json_quoted(*named->challenge), "}\n"));
    co_return std::nullopt;
  }
  request.key = named->id;
  describe_event(request, settings, named->id, event);
  co_await request.services.ledger.commit(event);
  if (event.failure)
    co_return Problem{503, "LEDGER_UNAVAILABLE", "The event cannot be stored now. Send it again.",
                      Problem::Retry::later};
  acknowledge(request, event.duplicate ? "replayed" : "accepted", "{\"received\":true}\n");
  co_return std::nullopt;
}

}  // namespace semel::gateway
