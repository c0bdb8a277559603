#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>
#include <iomanip>
#include <iostream>

#include "base/text.hpp"
#include "base/units.hpp"
#include "cli/commands.hpp"
#include "ledger/session.hpp"

namespace semel::cli {
namespace {

using ledger::StockItem;

constexpr std::int64_t audit_page = 5'000;

Result<std::vector<StockItem>> items_after(Ledger& ledger, const std::string& sku, std::int64_t limit) {
  return ledger::guarded([&] { return ledger.session().stock->list(sku, limit); });
}

std::int64_t available(const StockItem& item) { return std::max<std::int64_t>(0, item.on_hand - item.held); }

boost::json::object item_json(const StockItem& item) {
  return {{"sku", item.sku}, {"on_hand", item.on_hand}, {"held", item.held}, {"available", available(item)}};
}

std::string_view fault_of(const StockItem& item) {
  if (!item.consistent) return "its total of holds is not the sum of their lines";
  return item.held > item.on_hand ? "more is held than is on hand" : "";
}

}  // namespace

Result<> list_stock(const config::Flags& flags, const StockOptions& options) {
  auto ledger = existing_ledger(flags);
  const auto items = ledger ? items_after(*ledger, options.sku, options.limit) : ledger.error();
  if (!items) return items.error();
  if (options.json) {
    boost::json::array all;
    for (const auto& item : *items) all.push_back(item_json(item));
    std::cout << all << '\n';
  } else if (items->empty()) {
    std::cout << "No items.\n";
  } else {
    const auto row = [](const auto& on_hand, const auto& held, const auto& free, const auto& sku) {
      std::cout << std::setw(12) << on_hand << std::setw(12) << held << std::setw(12) << free << "  " << sku << '\n';
    };
    row("ON HAND", "HELD", "AVAILABLE", "SKU");
    for (const auto& item : *items) row(item.on_hand, item.held, available(item), printable(item.sku));
  }
  if (std::ssize(*items) == options.limit)
    std::cerr << "These are the first " << options.limit << "; --after shows more.\n";
  return {};
}

Result<> set_stock(const config::Flags& flags, const StockOptions& options) {
  auto ledger = existing_ledger(flags);
  const auto left =
      ledger ? ledger->stock_set(options.sku, parse_count(options.quantity).value_or(-1)) : ledger.error();
  if (!left) return left.error();
  if (options.json) {
    std::cout << boost::json::object{{"sku", options.sku}, {"available", *left}} << '\n';
  } else {
    std::cout << *left << " available.\n";
  }
  return {};
}

Result<> audit_stock(const config::Flags& flags, const StockOptions& options) {
  auto ledger = existing_ledger(flags);
  if (!ledger) return ledger.error();
  boost::json::array faults;
  std::int64_t checked = 0;
  for (std::string last;;) {
    const auto items = items_after(*ledger, last, audit_page);
    if (!items) return items.error();
    for (const auto& item : *items) {
      const auto fault = fault_of(item);
      if (fault.empty()) continue;
      faults.emplace_back(item_json(item)).as_object()["fault"] = fault;
      if (!options.json) std::cout << printable(item.sku) << ": " << fault << '\n';
    }
    checked += std::ssize(*items);
    if (std::ssize(*items) < audit_page) break;
    last = items->back().sku;
    std::cerr << checked << " items so far\n";
  }
  if (options.json) std::cout << boost::json::object{{"items", checked}, {"faults", faults}} << '\n';
  if (!faults.empty()) return Error{concat(faults.size(), " of ", checked, " items are wrong or short")};
  if (!options.json) std::cout << "All " << checked << " items agree with their holds.\n";
  return {};
}

}  // namespace semel::cli
