#include "relay/target.hpp"

namespace semel::relay {

Result<std::shared_ptr<Target>> Target::make(Destination destination, std::optional<rules::WebhookScheme> scheme,
                                             http::Origins& origins) {
  const auto wrong = [&](std::string_view cause) {
    return Error{concat("destination ", printable(destination.name), ": ", cause), Error::Kind::invalid};
  };
  const auto url = http::Url::parse(destination.url);
  if (!url) return wrong("the url " + url.error().message);
  auto origin = origins.make(*url, destination.ca_file);
  if (!origin) return wrong(origin.error().message);
  const auto unusable = [](Duration time) { return time <= Duration::zero() || time > std::chrono::days{3'660}; };
  if (destination.concurrency < 1 || unusable(destination.timeout) || unusable(destination.lease) ||
      std::ranges::any_of(destination.retry, unusable)) {
    return wrong("concurrency and each duration must be above zero, and a duration at most ten years");
  }
  if (destination.limits.size() > Admission::max_charges ||
      !std::ranges::all_of(destination.limits, [](const auto& limit) { return limit.first != nullptr; })) {
    return wrong("it has too many limiters, or a null one");
  }

  const bool outgoing = !scheme;
  Target target{
      .scheme = std::move(scheme).value_or(rules::WebhookScheme::of(rules::WebhookScheme::Provider::standard)),
      .origin = std::move(*origin)};
  for (const auto& secret : destination.secrets) {
    if (const auto added = target.scheme.add_secret(secret); !added) return wrong(added.error().message);
  }
  if (outgoing) target.head = {"POST", url->request_target(), url->authority};
  auto& headers = target.head.headers;
  for (const auto& [name, value] : destination.headers) {
    const bool ours = iequals(name, "webhook-id") || iequals(name, "Idempotency-Key") || target.scheme.writes(name);
    if (!http::is_header_name(name) || http::is_framing_header(name) || ours || !http::is_header_value(value)) {
      return wrong(concat("the header ", printable(name), " cannot be set, or holds a control character"));
    }
    headers.add(name, value);
  }
  if (outgoing && !headers.has("Content-Type")) headers.add("Content-Type", "application/json");
  if (outgoing && !headers.has("User-Agent")) headers.add("User-Agent", "semel");
  target.settings = std::move(destination);
  return std::make_shared<Target>(std::move(target));
}

}  // namespace semel::relay
