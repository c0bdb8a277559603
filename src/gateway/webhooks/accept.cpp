#include "base/json.hpp"
#include "gateway/forwarding/upstream_request.hpp"
#include "gateway/limits/rate_limit_headers.hpp"
#include "gateway/phases.hpp"
#include "gateway/responses/respond.hpp"
#include "http/stored.hpp"
#include "rules/webhook_event.hpp"

namespace semel::gateway {
namespace {

/// A provider may send one event to two of a route's URLs, and then means both.
std::string place_in_route(const Request& request) {
  const auto& pattern = request.route_settings().pattern;
  std::string place;
  for (const auto& [kind, name] : pattern.segments) {
    if (kind != rules::RoutePattern::Kind::literal) {
      append_delimited(place, rules::route_parameter(pattern, request.segments, name).value_or(""));
    }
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
  auto head = rewritten_head(request);
  head.headers.remove_if([&](std::string_view name) {
    return is_stored_nowhere(request, name) && !scheme.writes(name) && !iequals(name, scheme.id_header);
  });
  head.headers.add("Semel-Event-Id", event.message.id);
  event.head = http::to_stored(head);
}

/// The first event with an id is stored under that id alone, which is where 0.1 looks for it too.
io::Task<> store_event(Request& request, const config::DestinationSettings& settings, const rules::WebhookEvent& named,
                       ledger::Event& event) {
  const auto place = place_in_route(request);
  const auto& capacity = request.services.capacity();
  const auto source = capacity.hash_caller(settings.destination.name);
  event.writer = {source, source + capacity.hash_caller(place)};
  event.retention = rules::delivered_retention;
  event.variant = named.variant;
  describe_event(request, settings, named.id, place, event);
  co_await request.services.ledger.commit(event);
  if (event.failure || !event.known_variant || rules::is_same_event(*event.known_variant, named.variant)) co_return;
  describe_event(request, settings, named.id, concat(place, "/", rules::lasting_part(named.variant)), event);
  co_await request.services.ledger.commit(event);
}

void acknowledge(Request& request, std::string_view outcome, std::string body) {
  request.outcome = outcome;
  auto head = own_head(request, 200, "application/json");
  if (outcome == "replayed") head.headers.add("Idempotent-Replayed", "true");
  add_rate_limit_headers(head.headers, request);
  request.stream.respond(std::move(head), std::move(body));
}

/// Checks the signature of the body that the request holds. If it is right, `named` gets the event that the body names.
Refusal verify_signature(const Request& request, const rules::WebhookScheme& scheme,
                         Result<rules::WebhookEvent>& named) {
  bool is_ambiguous = false;
  const rules::HeaderLookup headers = [&](std::string_view name) {
    const auto found = request.head.headers.find(name);
    is_ambiguous = is_ambiguous || found.count > 1;
    return found.value;
  };
  const auto& body = request.body->bytes;
  const auto key = rules::verify_webhook(scheme, headers, body, request.services.loop.wall_time());
  // The id must not be there twice either.
  if (!scheme.id_header.empty()) rules::provider_header(scheme, headers, scheme.id_header);
  if (is_ambiguous) return Problem{401, "SIGNATURE_INVALID", "A header of the signature was sent more than once."};
  if (!key) return Problem{401, "SIGNATURE_INVALID", key.error().message};
  named = rules::read_webhook_event(scheme, headers, body, *key);
  return std::nullopt;
}

/// Forgers must not use up what the provider needs, so the two are never charged to one counter.
std::vector<std::size_t> limits_for(const config::RouteSettings& route, bool is_genuine) {
  const auto& for_provider = route.webhook->limits;
  if (is_genuine) return for_provider;
  auto limits = route.limits;
  std::erase_if(limits, [&](std::size_t index) { return std::ranges::count(for_provider, index) > 0; });
  return limits;
}

}  // namespace

io::Task<Refusal> accept_webhook(Request& request) {
  if (auto refusal = take_place(request)) co_return std::move(refusal);
  const auto& webhook = *request.route_settings().webhook;
  const auto& settings = request.settings().destinations[webhook.destination];
  auto refusal = co_await hold_body(request, webhook.max_size);
  Result<rules::WebhookEvent> named;
  const auto verify = [&] { refusal = verify_signature(request, *settings.scheme, named); };
  if (!refusal) co_await work_on_body(request, verify);
  add_limits(request, limits_for(request.route_settings(), !refusal));
  if (auto limited = co_await admit(request)) co_return std::move(limited);
  if (refusal) co_return std::move(refusal);

  if (!named) co_return Problem{400, "EVENT_ID_MISSING", named.error().message};
  if (named->kind == rules::WebhookEvent::Kind::challenge) {
    acknowledge(request, "challenge", concat(R"({"challenge":)", json_quoted(named->challenge), "}\n"));
    co_return std::nullopt;
  }
  if (named->kind == rules::WebhookEvent::Kind::question) co_return co_await forward(request);

  request.key = named->id;
  ledger::Event event;
  // The request keeps the body's share of the memory.
  event.message.payload = std::move(request.body->bytes);
  co_await store_event(request, settings, *named, event);
  if (event.failure) co_return not_recorded(event, "The event was not stored. Send it again.");
  acknowledge(request, event.known_variant ? "replayed" : "accepted", "{\"received\":true}\n");
  co_return std::nullopt;
}

}  // namespace semel::gateway
