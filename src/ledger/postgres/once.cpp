#include "base/digest.hpp"
#include "base/text.hpp"
#include "ledger/postgres/records.hpp"

namespace semel::ledger::postgres {
namespace {

Once::Outcome outcome_named(std::string_view name) {
  if (name == "fresh") return Once::Outcome::fresh;
  if (name == "replay") return Once::Outcome::replay;
  return name == "mismatch" ? Once::Outcome::mismatch : Once::Outcome::in_flight;
}

class PostgresOnce final : public OnceRecords {
 public:
  explicit PostgresOnce(Connection& connection) : connection_(connection) {}

  Once begin(const OnceKey& key, const Content& request, const OnceOptions& options) override {
    // The server fingerprints JSON, so that the library and once_begin agree on what is the same request.
    auto rows =
        request.is_json
            ? connection_.query(
                  "SELECT * FROM semel.once_claim($1, $2, semel.json_fingerprint($3::jsonb), $4, $5, $6, $7)",
                  key.principal, key.key, request.data, key.use_case, key.tenant, options.wait, options.retention)
            : connection_.query("SELECT * FROM semel.once_claim($1, $2, $3, $4, $5, $6, $7)", key.principal, key.key,
                                Bytes{concat("B", bytes_of(sha256({request.data})))}, key.use_case, key.tenant,
                                options.wait, options.retention);
    return {outcome_named(rows.only().bytes(0)), {rows.text(1), rows.integer(2) == 1}};
  }

  Once begin_in_new_transaction(const OnceKey& key, const Content& request, const OnceOptions& options) override {
    connection_.begin();
    return begin(key, request, options);
  }

  void finish(const OnceKey& key, const Content& receipt) override {
    connection_.query("SELECT semel.once_record($1, $2, $3, $4, $5, $6)", key.principal, key.key, Bytes{receipt.data},
                      receipt.is_json, key.use_case, key.tenant);
  }

  void abandon(const OnceKey& key) override {
    connection_.query("SELECT semel.once_abandon($1, $2, $3, $4)", key.principal, key.key, key.use_case, key.tenant);
  }

  bool accept_event(std::string_view source, std::string_view event_id) override {
    return connection_.query("SELECT semel.inbox_accept($1, $2)", source, event_id).only().integer(0) == 1;
  }

 private:
  Connection& connection_;
};

}  // namespace

std::unique_ptr<OnceRecords> make_once_records(Connection& connection) {
  return std::make_unique<PostgresOnce>(connection);
}

}  // namespace semel::ledger::postgres
