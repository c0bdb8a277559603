#include "relay/target.hpp"

#include "http/head.hpp"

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
  if (outgoing)
    append(target.head, url->target.starts_with('/') ? "" : "/", url->target, " HTTP/1.1\r\nHost: ", url->authority,
           "\r\n");
  for (const auto& [name, value] : destination.headers) {
    const bool ours = iequals(name, "webhook-id") || iequals(name, "Idempotency-Key") || target.scheme.writes(name);
    if (!http::is_field_name(name) || http::is_framing_field(name) || ours || !http::is_field_value(value)) {
      return wrong(concat("the header ", printable(name), " cannot be set, or holds a control character"));
    }
    http::append_field(target.head, name, value);
  }
  for (const std::string_view usual : {"Content-Type: application/json\r\n", "User-Agent: semel\r\n"}) {
    if (outgoing && !icontains(target.head, concat("\n", usual.substr(0, usual.find(' '))))) target.head += usual;
  }
  target.settings = std::move(destination);
  return std::make_shared<Target>(std::move(target));
}

}  // namespace semel::relay
