#include "admin/stock.hpp"

#include <boost/json/serialize.hpp>
#include <iomanip>
#include <iostream>

#include "base/text.hpp"
#include "base/units.hpp"
#include "cli/commands.hpp"

namespace semel::cli {

Result<> list_stock(const config::Flags& flags, const StockOptions& options) {
  auto ledger = existing_ledger(flags);
  const auto page = ledger ? admin::list_stock(*ledger, options.sku, most_listed(options.limit)) : ledger.error();
  if (!page) return page.error();
  const auto& items = page->at("items").get_array();
  if (options.json) {
    std::cout << items << '\n';
  } else if (items.empty()) {
    std::cout << "No items.\n";
  } else {
    const auto row = [](const auto& on_hand, const auto& held, const auto& free, const auto& sku) {
      std::cout << std::setw(12) << on_hand << std::setw(12) << held << std::setw(12) << free << "  " << sku << '\n';
    };
    row("ON HAND", "HELD", "AVAILABLE", "SKU");
    for (const auto& item : items) {
      row(shown(item.at("on_hand")), shown(item.at("held")), shown(item.at("available")), shown(item.at("sku")));
    }
  }
  if (!page->at("next").is_null()) std::cerr << "These are the first " << options.limit << "; --after shows more.\n";
  return {};
}

Result<> set_stock(const config::Flags& flags, const StockOptions& options) {
  auto ledger = existing_ledger(flags);
  const auto item =
      ledger ? admin::set_stock(*ledger, options.sku, parse_count(options.quantity).value_or(-1), operator_name())
             : ledger.error();
  if (!item) return item.error();
  std::cout << (options.json ? boost::json::serialize(*item) : shown(item->at("available")) + " available.") << '\n';
  return {};
}

Result<> audit_stock(const config::Flags& flags, const StockOptions& options) {
  auto ledger = existing_ledger(flags);
  const auto progress = [](std::int64_t checked) { std::cerr << checked << " items so far\n"; };
  const auto audit = ledger ? admin::audit_stock(*ledger, progress) : ledger.error();
  if (!audit) return audit.error();
  const auto& faults = audit->at("faults").get_array();
  if (options.json) std::cout << *audit << '\n';
  for (const auto& item : faults) {
    if (!options.json) std::cout << shown(item.at("sku")) << ": " << shown(item.at("fault")) << '\n';
  }
  if (!faults.empty()) {
    return Error{concat(faults.size(), " of ", shown(audit->at("items")), " items are wrong or short")};
  }
  if (!options.json) std::cout << "All " << audit->at("items") << " items agree with their holds.\n";
  return {};
}

}  // namespace semel::cli
