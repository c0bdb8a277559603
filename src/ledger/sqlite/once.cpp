#include "base/digest.hpp"
#include "base/text.hpp"
#include "ledger/checks.hpp"
#include "ledger/sqlite/records.hpp"
#include "rules/canonical_json.hpp"

namespace semel::ledger::sqlite {
namespace {

/// Stored, so it never changes.
std::string fingerprint_of(const Content& request) {
  std::string canonical;
  if (request.is_json) rules::canonical_json(request.data, canonical);
  return concat(request.is_json ? "J" : "B", bytes_of(sha256({request.is_json ? canonical : request.data})));
}

class SqliteOnce final : public OnceRecords {
 public:
  explicit SqliteOnce(Database& database) : db_(database) { install_commit_guard(db_); }

  Once begin(const OnceKey& key, const Content& request, const OnceOptions& options) override {
    return claim(key, fingerprint_of(request), options.retention);
  }

  Once begin_in_new_transaction(const OnceKey& key, const Content& request, const OnceOptions& options) override {
    const auto fingerprint = fingerprint_of(request);
    // A replay needs no write lock.
    if (auto found = find(key, fingerprint, db_.times().early)) return std::move(*found);
    if (db_.try_begin(options.wait)) return claim(key, fingerprint, options.retention);
    return find(key, fingerprint, db_.times().early).value_or(Once{Once::Outcome::in_flight});
  }

  void finish(const OnceKey& key, const Content& receipt) override {
    require_claim(db_[R"sql(UPDATE semel_once SET is_json = ?5, receipt = ?6
                            WHERE (key, principal, use_case, tenant) = (?1, ?2, ?3, ?4) AND is_json IS NULL)sql"]
                      .execute(key.key, key.principal, key.use_case, key.tenant, receipt.is_json, Blob{receipt.data}));
  }

  void abandon(const OnceKey& key) override {
    require_claim(
        db_["DELETE FROM semel_once WHERE (key, principal, use_case, tenant) = (?1, ?2, ?3, ?4) AND is_json IS NULL"]
            .execute(key.key, key.principal, key.use_case, key.tenant));
  }

  bool accept_event(std::string_view source, std::string_view event_id) override {
    return db_.atomically([&] {
      const auto times = db_.times();
      return db_[R"sql(INSERT INTO semel_inbox VALUES (?2, ?3, ?4)
                       ON CONFLICT DO UPDATE SET expires_at = ?4 WHERE expires_at <= ?1)sql"]
                 .execute(times.early, event_id, source, times.late + rules::event_id_retention) == 1;
    });
  }

 private:
  static void require_claim(std::int64_t changed) {
    if (changed == 0) refuse("this transaction has no fresh claim of this key, principal, use case and tenant");
  }

  Once claim(const OnceKey& key, const std::string& fingerprint, Duration retention) {
    const auto times = db_.times();
    guard_commit(db_);
    const auto taken = db_[R"sql(INSERT INTO semel_once VALUES (NULL, ?2, ?3, ?4, ?5, ?6, ?7, NULL, NULL)
                  ON CONFLICT DO UPDATE SET expires_at = ?6, fingerprint = ?7, is_json = NULL, receipt = NULL
                  WHERE expires_at <= ?1 AND is_json IS NOT NULL)sql"]
                           .execute(times.early, key.key, key.principal, key.use_case, key.tenant,
                                    times.late + retention, Blob{fingerprint});
    return taken == 1 ? Once{} : find(key, fingerprint, times.early).value_or(Once{Once::Outcome::in_flight});
  }

  std::optional<Once> find(const OnceKey& key, const std::string& fingerprint, Time now) {
    auto rows = db_[R"sql(SELECT fingerprint, is_json, receipt FROM semel_once
                          WHERE (key, principal, use_case, tenant) = (?2, ?3, ?4, ?5)
                            AND (expires_at > ?1 OR is_json IS NULL))sql"]
                    .query(now, key.key, key.principal, key.use_case, key.tenant);
    if (!rows.next()) return std::nullopt;
    if (rows.bytes(0) != fingerprint) return Once{Once::Outcome::mismatch};
    if (rows.is_null(1)) return Once{Once::Outcome::in_flight};
    return Once{Once::Outcome::replay, {std::string(rows.bytes(2)), rows.integer(1) != 0}};
  }

  Database& db_;
};

}  // namespace

std::unique_ptr<OnceRecords> make_once_records(Database& database) { return std::make_unique<SqliteOnce>(database); }

}  // namespace semel::ledger::sqlite
