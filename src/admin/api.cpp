#include "admin/api.hpp"

#include "admin/keys.hpp"
#include "admin/messages.hpp"
#include "admin/stock.hpp"
#include "base/text.hpp"
#include "ledger/checks.hpp"

namespace semel::admin {
namespace {

using Json = boost::json::value;

std::int64_t page_size(const Arguments& given) { return given.integer("limit", 1, 1'000).value_or(100); }
Json cursor_for(std::optional<std::int64_t> number) { return number ? Json(std::to_string(*number)) : nullptr; }

template <class T>
T required(std::optional<T> value, std::string_view name) {
  if (!value) refuse(concat("this call needs ", name));
  return std::move(*value);
}

Json answer_on_keys(const ApiCall& call, ledger::KeyStore& keys) {
  const auto& [method, path, given, who] = call;
  const KeyChoice choice{path.size() > 1 ? path[1] : given.text("key"),
                         given.text("state"),
                         given.text("tenant"),
                         given.text("principal"),
                         given.text("use_case"),
                         given.text("cursor")};
  if (method == "GET" && path.size() == 1) {
    given.allow_only({"key", "state", "tenant", "principal", "use_case", "cursor", "limit"});
    return or_throw(list_keys(keys, choice, page_size(given)));
  }
  if (method == "GET" && path.size() == 2) {
    given.allow_only({"tenant", "principal", "use_case"});
    return or_throw(show_key(keys, choice));
  }
  if (method != "POST" || path.size() != 3 || (path[2] != "resolve" && path[2] != "release")) return nullptr;
  std::optional<ledger::StoredReply> reply;
  if (path[2] == "resolve") {
    given.allow_only({"tenant", "principal", "use_case", "force", "status", "headers", "body"});
    reply = or_throw(make_reply(required(given.integer("status", 200, 599), "status"), given.texts("headers"),
                                given.text("body").value_or("")));
  } else {
    given.allow_only({"tenant", "principal", "use_case", "force"});
  }
  return or_throw(settle_key(keys, choice, reply, given.flag("force"), who));
}

Json answer_on_messages(const ApiCall& call, Ledger& ledger) {
  const auto& [method, path, given, who] = call;
  MessageChoice choice{given.text("id"),    given.text("destination"), given.text("state"),
                       given.text("since"), given.text("until"),       given.integer("cursor", 0, INT64_MAX)};
  if (method == "GET" && path.size() == 1) {
    given.allow_only({"id", "destination", "state", "since", "until", "cursor", "limit"});
    boost::json::array items;
    const auto count = or_throw(list_messages(ledger, choice, page_size(given),
                                              [&](boost::json::object item) { items.push_back(std::move(item)); }));
    return {{"items", items},
            {"next", count == page_size(given) ? cursor_for(items.back().at("number").as_int64()) : nullptr}};
  }
  if (path.size() != 2) return nullptr;
  if (method == "GET") {
    given.allow_only({"destination"});
    choice.id = path[1];
    return or_throw(show_message(ledger, choice));
  }
  if (method != "POST" || (path[1] != "retry" && path[1] != "discard")) return nullptr;
  given.allow_only({"id", "destination", "state", "since", "until", "cursor", "force"});
  given.refuse_empty();
  const auto retry = given.flag("force") ? Remedy::forced_retry : Remedy::retry;
  const auto done = or_throw(remedy_messages(ledger, choice, path[1] == "retry" ? retry : Remedy::discard, who));
  return {{"changed", done.changed}, {"next", cursor_for(done.next)}};
}

Json answer_on_stock(const ApiCall& call, Ledger& ledger) {
  const auto& [method, path, given, who] = call;
  if (method == "GET" && path.size() == 1) {
    given.allow_only({"cursor", "limit"});
    return or_throw(list_stock(ledger, given.text("cursor").value_or(""), page_size(given)));
  }
  if (method == "GET" && path.size() == 2 && path[1] == "audit") {
    given.allow_only({});
    return or_throw(audit_stock(ledger, [](std::int64_t /*checked*/) {}));
  }
  if (method != "PUT" || path.size() != 2) return nullptr;
  given.allow_only({"quantity"});
  return or_throw(
      set_stock(ledger, path[1], required(given.integer("quantity", 0, StockLine::max_quantity), "quantity"), who));
}

}  // namespace

Result<Json> answer(const ApiCall& call, ledger::KeyStore& keys, Ledger& ledger) {
  return guarded([&]() -> Json {
    if (call.path.front() == "keys") return answer_on_keys(call, keys);
    if (call.path.front() == "outbox") return answer_on_messages(call, ledger);
    return call.path.front() == "stock" ? answer_on_stock(call, ledger) : nullptr;
  });
}

}  // namespace semel::admin
