#include <ranges>

#include "base/process_limits.hpp"
#include "base/text.hpp"
#include "config/sections.hpp"
#include "http/head.hpp"

namespace semel::config {
namespace {

KeyPart read_key_part(const Value& item) {
  const auto text = item.text();
  auto name = trim(text);
  const auto kind = lowered(trim(cut(name, ':')));
  name = trim(name);
  if (kind == "header" && http::is_header_name(name)) return {KeyPart::Kind::header, std::string(name)};
  if (kind == "param" && !name.empty()) return {KeyPart::Kind::param, std::string(name)};
  return {static_cast<KeyPart::Kind>(item.choice({"caller", "route", "ip", "tenant", "header:NAME", "param:NAME"}))};
}

/// A rate, or for a concurrent limit a number of slots.
Limit read_amount(const Value& amount, Algorithm algorithm, const Value& burst) {
  if (algorithm == Algorithm::concurrent) return Limit::concurrent(amount.integer(0, Limit::max_quota));
  auto limit = amount.checked(Limit::parse(amount.text(), algorithm));
  if (burst) {
    limit.burst = burst.integer(1, Limit::max_quota);
    burst.checked(limit.validate());
  }
  return limit;
}

/// Whom a name with no prefix means, where the settings leave no doubt. Callers may be able to choose their names, so
/// one name never stands for both a caller and a tenant.
std::optional<Override::Kind> evident_kind(const std::string& name, const LimitSettings& limit,
                                           const IdentitySettings& identity) {
  using Kind = Override::Kind;
  if (Address::parse(name)) return Kind::ip;
  const auto counts_by = [&](KeyPart::Kind kind) { return std::ranges::count(limit.by, kind, &KeyPart::kind) > 0; };
  const auto any_key = [&](const auto& holds) {
    return std::ranges::any_of(identity.keys | std::views::values, holds);
  };
  const bool any_name_may_be_tenant =
      !identity.tenant_header.empty() || (identity.jwt && !identity.jwt->tenant_claim.empty());
  const bool may_be_tenant = any_name_may_be_tenant || any_key([&](const KnownKey& key) { return key.tenant == name; });
  const bool may_be_caller =
      !identity.header.empty() || identity.jwt || any_key([&](const KnownKey& key) { return key.caller == name; });
  if (!may_be_tenant) return Kind::caller;
  if (!may_be_caller || (counts_by(KeyPart::Kind::tenant) && !counts_by(KeyPart::Kind::caller))) return Kind::tenant;
  return std::nullopt;
}

Override read_override_name(const std::string& written, const Value& entry, const LimitSettings& limit,
                            const IdentitySettings& identity) {
  std::string_view name = written;
  auto kind = enumerator_named<Override::Kind>(cut(name, ':'), Override::kind_names);
  if (!kind || name.empty()) {
    name = written;
    kind = evident_kind(written, limit, identity);
  }
  if (!kind) {
    entry.fail(concat("this could be a caller or a tenant; write \"caller:", printable(name),
                      "\" or \"tenant:", printable(name), "\""));
  }
  if (kind != Override::Kind::ip) return {*kind, std::string(name)};
  const auto address = Address::parse(name);
  if (!address) entry.fail("is not an address");
  return {*kind, address->text()};
}

LimitSettings read_limit(const std::string& name, const Value& section, const Settings& settings) {
  const bool shared = !settings.counters.redis_url.empty();
  check_plain_name(name, section);
  if (!section.is_table()) section.fail("a limit is a section with a name, such as [limit.everyone]");
  section.allow_only({"rate", "concurrent", "algorithm", "burst", "by", "overrides", "max_wait", "shadow",
                      "on_store_failure", "max_memory", "unit"});
  const auto rate = section["rate"];
  const auto slots = section["concurrent"];
  const auto burst = section["burst"];
  if (static_cast<bool>(rate) == static_cast<bool>(slots)) {
    section.fail(R"(needs either rate = "100/min" or concurrent = 8)");
  }
  if (slots && (section["algorithm"] || burst)) section.fail("a concurrent limit has no algorithm and no burst");
  auto algorithm = slots ? Algorithm::concurrent : Algorithm::sliding;
  if (const auto v = section["algorithm"]) algorithm = static_cast<Algorithm>(v.choice({"sliding", "fixed", "gcra"}));

  LimitSettings limit{.name = name, .limit = read_amount(slots ? slots : rate, algorithm, burst)};
  if (const auto by = section["by"]) {
    limit.by.clear();
    for (const auto& item : by.list()) limit.by.push_back(read_key_part(item));
  }
  for (const auto& [who, entry] : section["overrides"].members()) {
    auto& override = limit.overrides[who] = read_override_name(who, entry, limit, settings.identity);
    if (entry.is_table() && rate) {
      entry.allow_only({"rate", "burst"});
      if (!entry["rate"]) entry.fail("needs a rate");
      override.limit = read_amount(entry["rate"], algorithm, entry["burst"]);
    } else {
      override.limit = read_amount(entry, algorithm, burst);
    }
    entry.checked(override.limit.validate(shared));
  }
  static const auto eighth_of_memory = static_cast<std::size_t>(usable_memory() / 8);
  limit.max_memory = std::min(limit.max_memory, eighth_of_memory);
  if (const auto v = section["max_wait"]) limit.max_wait = v.duration({});
  if (const auto v = section["shadow"]) limit.shadow = v.flag();
  if (const auto v = section["max_memory"]) limit.max_memory = v.size(1 << 10, std::int64_t{1} << 40);
  limit.on_store_failure = read_store_policy(section);
  if (const auto v = section["unit"]) limit.counts_tokens = v.choice({"requests", "tokens"}) == 1;
  if (limit.counts_tokens && slots) section["unit"].fail("a concurrent limit counts requests");
  section.checked(limit.limit.validate(shared));
  return limit;
}

}  // namespace

OnStoreFailure read_store_policy(const Value& section) {
  const auto policy = section["on_store_failure"];
  return policy ? static_cast<OnStoreFailure>(policy.choice({"local", "allow", "deny"})) : OnStoreFailure::local;
}

void check_plain_name(const std::string& name, const Value& section) {
  const auto plain = [](char c) { return is_alphanumeric(c) || c == '_' || c == '-' || c == '.'; };
  if (name.empty() || name.size() > 64 || !std::ranges::all_of(name, plain)) {
    section.fail("a name is 1 to 64 letters, digits, '_', '-' or '.'");
  }
}

void add_named(const Value& names, std::string_view kind, const Names& known, std::vector<std::size_t>& out) {
  for (const auto& item : names.list()) {
    const auto name = item.text();
    const auto index = static_cast<std::size_t>(std::ranges::find(known, name) - known.begin());
    if (index == known.size()) {
      item.fail(concat("there is no [", kind, ".", printable(name), "]", suggest(name, known)));
    }
    if (std::ranges::count(out, index) == 0) out.push_back(index);
  }
}

void add_limits(const Value& names, const Settings& settings, std::vector<std::size_t>& out) {
  Names known;
  for (const auto& limit : settings.limits) known.push_back(limit.name);
  add_named(names, "limit", known, out);
  if (out.size() > Admission::max_charges) {
    names.fail(concat("at most ", Admission::max_charges, " can apply to a request"));
  }
}

void read_limits(const Value& section, Settings& settings) {
  for (const auto& [name, entry] : section.members()) settings.limits.push_back(read_limit(name, entry, settings));
}

}  // namespace semel::config
