#include "ledger/checks.hpp"

#include <algorithm>

#include "base/json.hpp"
#include "base/text.hpp"
#include "rules/canonical_json.hpp"

namespace semel::ledger {
namespace {

constexpr std::size_t max_name_bytes = 512;
constexpr std::size_t max_content_bytes = std::size_t{32} << 20;

}  // namespace

Failure unknown_item(std::string_view sku) {
  return Failure(concat("there is no item ", json_quoted(sku), "; stock_set makes one"), Error::Kind::invalid);
}

void check_name(std::string_view what, std::string_view name, std::size_t least_bytes) {
  if (name.size() < least_bytes || name.size() > max_name_bytes || name.find('\0') != std::string_view::npos ||
      !is_utf8(name)) {
    refuse(concat(what, " must be ", least_bytes, " to ", max_name_bytes, " bytes of text, in UTF-8"));
  }
}

void check_destination(std::string_view name) {
  check_name("the destination", name);
  if (name.starts_with(webhook_prefix)) refuse("a destination must not start with webhook:");
}

void check_key(const OnceKey& key) {
  check_name("the key", key.key);
  check_name("the principal", key.principal, 0);
  check_name("the use case", key.use_case, 0);
  check_name("the tenant", key.tenant, 0);
}

void check_quantity(std::int64_t quantity, std::int64_t least) {
  if (quantity < least || quantity > StockLine::max_quantity) {
    refuse(concat("a quantity must be a whole number from ", least, " to 10^15"));
  }
}

void check_duration(std::string_view what, Duration duration) {
  if (duration <= Duration::zero() || duration > std::chrono::days{3'660}) {
    refuse(concat(what, " must be above zero and at most ten years"));
  }
}

void check_content(std::string_view what, std::string_view data, bool is_json) {
  if (data.size() > max_content_bytes) refuse(concat(what, " must not be larger than 32 MB"));
  std::string canonical;
  if (is_json && rules::canonical_json(data, canonical) != rules::JsonForm::valid) {
    refuse(concat(what, " is not valid JSON, or is nested more than ", rules::max_json_depth, " levels deep"));
  }
}

void check_order(StockOrder& order) {
  using Action = StockOrder::Action;
  auto& lines = order.lines;
  if (order.action != Action::take) check_name("the hold id", order.hold_id);
  for (const auto& [sku, quantity] : lines) {
    check_name("the sku", sku);
    check_quantity(quantity);
  }
  if (order.action != Action::hold) return;
  check_duration("the ttl", order.ttl);
  if (lines.empty() || lines.size() > StockLine::max_in_hold) {
    refuse(concat("a hold has 1 to ", StockLine::max_in_hold, " lines"));
  }
  std::ranges::sort(lines, {}, &StockLine::sku);
  for (auto i = lines.size() - 1; i > 0; --i) {
    if (lines[i].sku == lines[i - 1].sku) lines[i - 1].quantity += std::exchange(lines[i].quantity, 0);
  }
  std::erase_if(lines, [](const StockLine& line) { return line.quantity == 0; });
}

bool needs_migration(const StoredVersion& stored, bool migrate) {
  if (stored.lowest_user > ledger_version) {
    refuse(concat("it was written by a newer Semel (it needs ledger version ", stored.lowest_user,
                  " or later, and this one knows up to ", ledger_version, "); upgrade Semel"));
  }
  if (stored.schema < ledger_version && !migrate) {
    refuse(
        concat("it is at version ", stored.schema, " and this Semel needs ", ledger_version, "; run `semel migrate`"));
  }
  return stored.schema < ledger_version;
}

}  // namespace semel::ledger
