#include "ledger/sqlite/records.hpp"

namespace semel::ledger::sqlite {
namespace {

/// A writing transaction has the whole file to itself, so what it reads stays current.
class SqliteRevisions final : public RevisionRecords {
 public:
  explicit SqliteRevisions(Database& database) : db_(database) {}

  std::optional<std::int64_t> publish(std::string_view name, std::string_view snapshot,
                                      std::optional<std::int64_t> expected) override {
    return db_.atomically([&]() -> std::optional<std::int64_t> {
      const auto head = current(name);
      if (expected && expected != head) return std::nullopt;
      db_["INSERT INTO semel_revisions VALUES (?1, ?2, ?3)"].execute(name, head + 1, snapshot);
      return head + 1;
    });
  }

  std::int64_t current(std::string_view name) override {
    return db_["SELECT max(revision) FROM semel_revisions WHERE name = ?1"].integer(name).value_or(0);
  }

  std::optional<std::string> read(std::string_view name, std::int64_t revision) override {
    auto rows = db_["SELECT snapshot FROM semel_revisions WHERE name = ?1 AND revision = ?2"].query(name, revision);
    return rows.next() ? std::optional(std::string(rows.bytes(0))) : std::nullopt;
  }

  bool require(std::string_view name, std::int64_t revision) override {
    return revision > 0 && current(name) == revision;
  }

 private:
  Database& db_;
};

}  // namespace

std::unique_ptr<RevisionRecords> make_revision_records(Database& database) {
  return std::make_unique<SqliteRevisions>(database);
}

}  // namespace semel::ledger::sqlite
