#include "admin/stock.hpp"

#include "base/json.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "ledger/checks.hpp"

namespace semel::admin {
namespace {

boost::json::object item_json(const ledger::StockItem& item) {
  return {{"sku", item.sku},
          {"on_hand", item.on_hand},
          {"held", item.held},
          {"available", std::max<std::int64_t>(0, item.on_hand - item.held)}};
}

std::string_view fault_of(const ledger::StockItem& item) {
  if (!item.consistent) return "its total of holds is not the sum of their lines";
  return item.held > item.on_hand ? "more is held than is on hand" : "";
}

}  // namespace

Result<boost::json::value> list_stock(Ledger& ledger, const std::string& after, std::int64_t limit) {
  return guarded([&] {
    ledger::check_name("the sku", after, 0);
    const auto items = ledger.session().stock->list(after, limit);
    boost::json::array all;
    for (const auto& item : items) all.push_back(item_json(item));
    return boost::json::value{{"items", all},
                              {"next", std::ssize(items) == limit ? boost::json::value(items.back().sku) : nullptr}};
  });
}

Result<boost::json::value> set_stock(Ledger& ledger, const std::string& sku, std::int64_t quantity,
                                     std::string_view who) {
  const auto left = ledger.stock_set(sku, quantity);
  if (!left) return left.error();
  log::info(concat("operator: ", who, " set the stock of ", json_quoted(sku), " to ", quantity));
  return boost::json::value{{"sku", sku}, {"available", *left}};
}

Result<boost::json::value> audit_stock(Ledger& ledger, const std::function<void(std::int64_t)>& progress) {
  constexpr std::int64_t page = 5'000;
  return guarded([&] {
    boost::json::array faults;
    std::int64_t checked = 0;
    for (std::string last;; progress(checked)) {
      const auto items = ledger.session().stock->list(last, page);
      for (const auto& item : items) {
        if (const auto fault = fault_of(item); !fault.empty()) {
          faults.emplace_back(item_json(item)).as_object()["fault"] = fault;
        }
      }
      checked += std::ssize(items);
      if (std::ssize(items) < page) break;
      last = items.back().sku;
    }
    return boost::json::value{{"items", checked}, {"faults", faults}};
  });
}

}  // namespace semel::admin
