#include "ledger/postgres/dial.hpp"

#include <libpq-fe.h>

#include <array>
#include <thread>

#include "base/failure.hpp"
#include "base/text.hpp"

namespace semel::ledger::postgres {
namespace {

using Options = std::unique_ptr<PQconninfoOption, decltype(&PQconninfoFree)>;

// The URL comes last, so that its own parameters win.
constexpr std::array<const char*, 8> option_names{
    "connect_timeout",      "fallback_application_name", "client_encoding", "keepalives_idle",
    "target_session_attrs", "tcp_user_timeout",          "dbname",          nullptr};

std::array<const char*, 8> option_values(const std::string& url) {
  return {"3", "semel", "UTF8", "30", "read-write", "15000", url.c_str(), nullptr};
}

OwnedConnection try_to_connect(const std::string& url) {
  return {PQconnectdbParams(option_names.data(), option_values(url).data(), 1), PQfinish};
}

/// libpq's own message would repeat the URL, or a part of its password.
std::string why_invalid(const std::string& url) {
  std::string_view query = url;
  cut(query, '?');
  // With an @ in it, this may be the end of a password.
  while (!query.empty() && query.find('@') == std::string_view::npos) {
    auto parameter = cut(query, '&');
    if (!describe(concat("postgres://?", parameter)).empty()) continue;
    return concat("its URL has the parameter \"", printable(cut(parameter, '=')),
                  "\", which libpq does not know or cannot read; leave it out");
  }
  return "its URL is not valid; in a password, write a reserved character such as @, / or % as %40, %2F or %25";
}

}  // namespace

OwnedConnection dial(const std::string& url) {
  if (describe(url).empty()) throw Failure(why_invalid(url), Error::Kind::invalid);
  auto connection = try_to_connect(url);
  if (PQstatus(connection.get()) != CONNECTION_OK) throw Failure(on_one_line(PQerrorMessage(connection.get())));
  PQsetNoticeProcessor(connection.get(), [](void* /*data*/, const char* /*notice*/) {}, nullptr);
  PQsetnonblocking(connection.get(), 1);
  return connection;
}

bool is_away(const std::string& url) {
  const auto state = PQpingParams(option_names.data(), option_values(url).data(), 1);
  if (state != PQPING_OK) return state != PQPING_NO_ATTEMPT;
  // libpq gives a refusal's SQLSTATE only in its message, and that can be asked for only once there is a connection.
  const auto connection = try_to_connect(url);
  PQsetErrorVerbosity(connection.get(), PQERRORS_VERBOSE);
  PQreset(connection.get());
  if (PQstatus(connection.get()) == CONNECTION_OK) return true;
  // Class 53 is a lack of resources. The others are libpq's words for a standby, and PgBouncer's for being full or
  // alone.
  constexpr std::array<std::string_view, 6> signs{":  53",       ":  57P",          "read-only",
                                                  "hot standby", "max_client_conn", "server_login_retry"};
  const std::string_view message = PQerrorMessage(connection.get());
  return std::ranges::any_of(signs, [&](auto sign) { return message.find(sign) != std::string_view::npos; });
}

void Canceller::cancel_and_close(OwnedConnection connection) {
  if (busy_->exchange(true)) return;
  try {
    std::thread([busy = busy_, given_up = std::move(connection)] {
      const std::unique_ptr<PGcancel, decltype(&PQfreeCancel)> request(PQgetCancel(given_up.get()), PQfreeCancel);
      std::array<char, 256> ignored{};
      PQcancel(request.get(), ignored.data(), ignored.size());
      *busy = false;
    }).detach();
  } catch (const std::system_error&) {
    *busy_ = false;
  }
}

std::string on_one_line(std::string_view message) {
  std::string out;
  while (!message.empty()) {
    if (const auto line = trim(cut(message, '\n')); !line.empty()) append(out, out.empty() ? "" : " ", line);
  }
  return out;
}

std::string describe(const std::string& url) {
  const Options options(PQconninfoParse(url.c_str(), nullptr), PQconninfoFree);
  const auto option = [&](std::string_view name) -> std::string_view {
    for (const auto* each = options.get(); each != nullptr && each->keyword != nullptr; ++each) {
      if (each->keyword == name && each->val != nullptr) return each->val;
    }
    return {};
  };
  const auto place = concat(option("host"), option("port").empty() ? "" : ":", option("port"), "/", option("dbname"));
  // A password with a bare @ or / spills into these parts.
  return options && place.find('@') == std::string::npos ? "postgres://" + printable(place) : "";
}

}  // namespace semel::ledger::postgres
