#include "ledger/postgres/records.hpp"

namespace semel::ledger::postgres {
namespace {

class PostgresRevisions final : public RevisionRecords {
 public:
  explicit PostgresRevisions(Connection& connection) : connection_(connection) {}

  std::optional<std::int64_t> publish(std::string_view name, std::string_view snapshot,
                                      std::optional<std::int64_t> expected) override {
    auto rows = connection_.query("SELECT semel.revision_publish($1, $2::jsonb, $3)", name, snapshot, expected);
    return rows.only().is_null(0) ? std::nullopt : std::optional(rows.integer(0));
  }

  std::int64_t current(std::string_view name) override {
    return connection_.query("SELECT semel.revision_current($1)", name).only().integer(0);
  }

  std::optional<std::string> read(std::string_view name, std::int64_t revision) override {
    auto rows = connection_.query("SELECT semel.revision_read($1, $2)::text", name, revision);
    return rows.only().is_null(0) ? std::nullopt : std::optional(rows.text(0));
  }

  bool require(std::string_view name, std::int64_t revision) override {
    return connection_.query("SELECT semel.revision_require($1, $2)", name, revision).only().bytes(0) == "current";
  }

 private:
  Connection& connection_;
};

}  // namespace

std::unique_ptr<RevisionRecords> make_revision_records(Connection& connection) {
  return std::make_unique<PostgresRevisions>(connection);
}

}  // namespace semel::ledger::postgres
