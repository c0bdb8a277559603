#pragma once

// What an operator does with stock, from the command line or the admin API. Every call blocks.

#include <boost/json/value.hpp>

#include "semel/ledger.hpp"

namespace semel::admin {

/// `items` by name, and `next`, which is the `after` of the next page.
Result<boost::json::value> list_stock(Ledger& ledger, const std::string& after, std::int64_t limit);

Result<boost::json::value> set_stock(Ledger& ledger, const std::string& sku, std::int64_t quantity,
                                     std::string_view who);

/// How many `items` were checked, and the `faults`.
Result<boost::json::value> audit_stock(Ledger& ledger, const std::function<void(std::int64_t)>& progress);

}  // namespace semel::admin
