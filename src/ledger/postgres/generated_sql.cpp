#include "base/text.hpp"
#include "ledger/postgres/records.hpp"
#include "rules/key_record.hpp"

namespace semel::ledger::postgres {
namespace {

using rules::KeyState;
using rules::Resolution;

constexpr int first_resolution = static_cast<int>(Resolution::release);
constexpr int resolution_count = rules::key_state_count - first_resolution;

/// An array's text, in which `item` gives each element by its index from 0.
std::string array_text(int size, const auto& item) {
  std::string text = "{";
  for (int i = 0; i < size; ++i) append(text, i == 0 ? "" : ",", item(i));
  return text + "}";
}

/// The results of a rule for each state and each value of two flags.
std::string by_state_and_flags(const auto& rule) {
  return array_text(rules::key_state_count, [&](int state) {
    return array_text(2, [&](int first) {
      return array_text(
          2, [&](int second) { return static_cast<int>(rule(static_cast<KeyState>(state), first == 1, second == 1)); });
    });
  });
}

/// The planner puts such a function's body in place of each call.
std::string lookup_function(std::string_view signature, std::string_view type, std::string_view table,
                            std::string_view subscripts) {
  return concat("CREATE OR REPLACE FUNCTION semel.", signature, " RETURNS ", type,
                "\nLANGUAGE sql IMMUTABLE AS $$ SELECT ('", table, "'::", type, "[])", subscripts, " $$;\n\n");
}

/// In hours, since a day of an interval is as long as the session's time zone says.
std::string retention_function(std::string_view name, Duration retention) {
  return concat("CREATE OR REPLACE FUNCTION semel.", name,
                "() RETURNS interval\nLANGUAGE sql IMMUTABLE AS $$ SELECT interval '",
                std::chrono::duration_cast<std::chrono::hours>(retention).count(), "h' $$;\n\n");
}

std::string key_rules_sql() {
  const auto resolution_at = [](int index) { return static_cast<Resolution>(first_resolution + index); };
  const auto can_settle = array_text(rules::key_state_count, [&](int state) {
    return array_text(resolution_count, [&](int index) {
      return static_cast<int>(rules::can_settle(static_cast<KeyState>(state), resolution_at(index)));
    });
  });
  const auto closes_fence = array_text(
      resolution_count, [&](int index) { return static_cast<int>(rules::closes_fence(resolution_at(index))); });
  const auto by_resolution = concat("[resolution + ", 1 - first_resolution, "]");

  return "-- The results of the gateway's rules for keys, for each of their arguments.\n" +
         lookup_function("present_state(state smallint, lapsed boolean, transactional boolean)", "integer",
                         by_state_and_flags(rules::present_state),
                         "[state + 1][lapsed::integer + 1][transactional::integer + 1]") +
         lookup_function("can_take_over(state integer, transactional boolean, repeats boolean)", "boolean",
                         by_state_and_flags(rules::can_take_over),
                         "[state + 1][transactional::integer + 1][repeats::integer + 1]") +
         lookup_function("can_settle(state smallint, resolution integer)", "boolean", can_settle,
                         "[state + 1]" + by_resolution) +
         lookup_function("closes_fence(resolution integer)", "boolean", closes_fence, by_resolution);
}

}  // namespace

std::string generated_sql() {
  return key_rules_sql() + retention_function("event_id_retention", rules::event_id_retention) +
         retention_function("delivered_retention", rules::delivered_retention) +
         retention_function("hold_retention", rules::hold_retention);
}

}  // namespace semel::ledger::postgres
