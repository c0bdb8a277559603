#pragma once

#include "config/settings.hpp"
#include "config/value.hpp"

namespace semel::config {

/// [identity]
void read_identity(const Value& section, Settings& settings);

/// [limit.NAME]
void read_limits(const Value& section, Settings& settings);

/// Of a limit or a budget.
OnStoreFailure read_store_policy(const Value& section);

/// Fails unless the name can go into headers, JSON and metrics as it is.
void check_plain_name(const std::string& name, const Value& section);

/// Adds the indexes of the limits that a list names.
void add_limits(const Value& names, const Settings& settings, std::vector<std::size_t>& out);

/// [budget.NAME]
void read_budgets(const Value& section, Settings& settings);

/// The indexes of the sections that a list names, each once, after those that `out` has.
void add_named(const Value& names, std::string_view kind, const Names& known, std::vector<std::size_t>& out);

/// [destination.NAME]
void read_destinations(const Value& section, Settings& settings);

/// A route's `webhook`, after the rest of the route. Adds its destination to the settings.
WebhookSettings read_webhook(const Value& section, const RouteSettings& route, Settings& settings);

/// The top level's upstream, limits and [idempotency], then each [[route]]. Needs the other sections to have been read.
void read_routes(const Value& root, Settings& settings);

}  // namespace semel::config
