#include "base/digest.hpp"
#include "base/text.hpp"
#include "ledger/sqlite/records.hpp"

namespace semel::ledger::sqlite {
namespace {

using rules::KeyState;

// ?1 is the time in every statement. The numbers are those of rules::KeyState.
constexpr std::string_view expired = "expires_at <= ?1";
constexpr std::string_view present_state = "(CASE WHEN state = 0 AND lease_until <= ?1 THEN 2 ELSE state END)";

/// Whether the claim whose fingerprint is ?3, and which is repeatable if ?4, may replace a record.
std::string replaceable() {
  return concat("(", expired, " OR (?4 AND fingerprint = ?3 AND ", present_state, " IN (2, 4)))");
}

Blob blob(const auto& digest) { return {bytes_of(digest)}; }

class SqliteKeys final : public KeyStore {
 public:
  explicit SqliteKeys(std::unique_ptr<Database> database) : database_(std::move(database)) {}

  void apply(std::span<Settlement* const> settlements, std::span<Claim* const> claims) override {
    bytes_read_ = 0;
    try {
      database_->transact([&] {
        const Time now = database_->now();
        for (auto* settlement : settlements) settle(*settlement, now);
        for (auto* each : claims) {
          each->deferred = bytes_read_ >= max_batch_bytes;
          if (!each->deferred) claim(*each, now);
        }
      });
    } catch (const Failure& failure) {
      salvage(settlements, claims, failure);
    }
  }

  Result<> accept(std::span<Event* const> events) override {
    return guarded([&] {
      auto& remember = (*database_)[R"sql(INSERT INTO semel_webhook_ids VALUES (?2, ?1 + ?3)
                                          ON CONFLICT DO UPDATE SET expires_at = ?1 + ?3 WHERE expires_at <= ?1)sql"];
      database_->transact([&] {
        for (auto* event : events) {
          event->duplicate = remember.execute(database_->now(), blob(event->attempt.digest), event_id_retention) == 0;
          if (!event->duplicate) add_message(*database_, event->message, event->message.id, event->head);
        }
      });
    });
  }

  Result<> renew(std::span<const Renewal> renewals) override {
    return guarded([&] {
      database_->transact([&] {
        const Time now = database_->now();
        for (const auto& [attempt, lease] : renewals) renew_.execute(now, blob(attempt.digest), attempt.id, lease);
      });
    });
  }

  Result<std::int64_t> reap(std::int64_t most) override {
    return guarded([&] {
      std::int64_t reaped = reap_records(*database_, most) + reap_where(*database_, "semel_webhook_ids", expired, most);
      for (const auto* kind : {"status IS NOT NULL", "status IS NULL"}) {
        reaped += reap_where(*database_, "semel_keys", concat(kind, " AND ", expired), most);
      }
      return reaped;
    });
  }

  Result<std::vector<KeyRecord>> list(const KeyFilter& filter) override {
    return guarded([&] {
      const bool unanswered = filter.state == KeyState::running || filter.state == KeyState::unknown;
      auto statement = prepare(
          concat("SELECT digest, attempt, tenant, principal, use_case, key, ", present_state,
                 ", request, created_at, expires_at, status, ", filter.with_reply ? "headers, body" : "NULL, NULL",
                 ", id FROM semel_keys", unanswered && !filter.digest ? " INDEXED BY semel_keys_unanswered" : "",
                 " WHERE id < ?9 AND NOT ", expired, filter.digest ? " AND digest = ?2" : "",
                 unanswered ? " AND status IS NULL" : "", " AND (?3 IS NULL OR ", present_state,
                 " = ?3) AND tenant = ifnull(?4, tenant) AND principal = ifnull(?5, principal)",
                 " AND use_case = ifnull(?6, use_case) AND key = ifnull(?7, key) ORDER BY id DESC LIMIT ?8"));
      const auto state = filter.state ? std::optional(static_cast<std::int64_t>(*filter.state)) : std::nullopt;
      auto rows = statement.query(database_->now(), filter.digest ? blob(*filter.digest) : Blob{}, state, filter.tenant,
                                  filter.principal, filter.use_case, filter.key, filter.limit,
                                  filter.after.value_or(INT64_MAX));
      std::vector<KeyRecord> records;
      while (rows.next()) records.push_back(read_key_record(rows));
      return records;
    });
  }

  Result<std::int64_t> count_unknown() override {
    return guarded([&] {
      const auto sql = concat("SELECT count(*) FROM semel_keys WHERE status IS NULL AND expires_at > ?1 AND ",
                              present_state, " = 2");
      return prepare(sql).integer(database_->now()).value_or(0);
    });
  }

  Result<bool> overrule(const KeyRecord& seen, const std::optional<StoredReply>& reply) override {
    return guarded([&] {
      bool unchanged = false;
      database_->transact([&] {
        const Time now = database_->now();
        const auto digest = blob(seen.attempt.digest);
        // Reopening it under attempt 0 shuts out a late reply.
        unchanged =
            prepare(concat("UPDATE semel_keys SET attempt = 0, state = 2 WHERE digest = ?2 AND attempt = ?3 AND ",
                           present_state, " = ?4 AND NOT ", expired))
                .execute(now, digest, seen.attempt.id, static_cast<std::int64_t>(seen.state)) == 1;
        Settlement settlement;
        settlement.attempt = {seen.attempt.digest, 0};
        if (reply) {
          settlement.state = KeyState::finished;
          settlement.reply = *reply;
        }
        if (unchanged) settle(settlement, now);
      });
      return unchanged;
    });
  }

 private:
  Statement prepare(std::string_view sql) const { return {database_->connection(), sql}; }

  static StoredReply read_reply(const Rows& rows, int first) {
    return {static_cast<int>(rows.integer(first)), std::string(rows.bytes(first + 1)),
            std::string(rows.bytes(first + 2))};
  }

  void claim(Claim& claim, Time now) {
    const auto& scope = claim.scope;
    claim.found.reset();
    const auto taken = claim_.execute(now, blob(claim.attempt.digest), blob(claim.fingerprint), claim.repeatable,
                                      claim.attempt.id, claim.lease, claim.retention, rules::unknown_retention,
                                      scope.tenant, scope.principal, scope.use_case, scope.key, claim.request);
    if (taken == 0 && !find(claim, now)) throw Failure("a key is in the index but not in the table");
  }

  bool find(Claim& claim, Time now) {
    auto rows = find_.query(now, blob(claim.attempt.digest), blob(claim.fingerprint), claim.repeatable);
    if (!rows.next()) return false;
    claim.found = {static_cast<KeyState>(rows.integer(0)), rows.integer(1) != 0};
    if (claim.found->same_request) claim.found->reply = read_reply(rows, 2);
    bytes_read_ += claim.found->reply.body.size();
    return true;
  }

  void settle(Settlement& settlement, Time now) {
    const auto& [digest, id] = settlement.attempt;
    const auto& reply = settlement.reply;
    settlement.applied =
        (settlement.state ? settle_.execute(now, blob(digest), id, static_cast<std::int64_t>(*settlement.state),
                                            reply.status, Blob{reply.headers}, Blob{reply.body})
                          : release_.execute(now, blob(digest), id)) == 1;
  }

  /// After a failed commit: one reply that does not fit must not lose the others, and replays need no writing.
  void salvage(std::span<Settlement* const> settlements, std::span<Claim* const> claims, const Failure& failure) {
    bool busy = failure.busy();
    for (auto* settlement : settlements) {
      settlement->failure = Error{failure.what()};
      try {
        if (busy) continue;
        database_->transact([&] { settle(*settlement, database_->now()); });
        settlement->failure.reset();
      } catch (const Failure& again) {
        busy = again.busy();
      }
    }
    bytes_read_ = 0;
    for (auto* claim : claims) {
      claim->found.reset();
      claim->deferred = bytes_read_ >= max_batch_bytes;
      if (claim->deferred) continue;
      const auto found = guarded([&] { return find(*claim, database_->now()); });
      if (!found || !*found) claim->failure = failure.error();
    }
  }

  std::unique_ptr<Database> database_;
  std::size_t bytes_read_ = 0;

  Statement claim_ = prepare(concat(R"sql(
    INSERT INTO semel_keys (digest, attempt, state, lease_until, expires_at, retention, created_at, fingerprint,
                            tenant, principal, use_case, key, request)
    VALUES (?2, ?5, 0, ?1 + ?6, ?1 + max(?7, ?8), ?7, ?1, ?3, ?9, ?10, ?11, ?12, ?13)
    ON CONFLICT (digest) DO UPDATE SET
      attempt = ?5, state = 0, lease_until = ?1 + ?6, expires_at = excluded.expires_at, retention = ?7, created_at = ?1,
      fingerprint = ?3, request = ?13, status = NULL, headers = NULL, body = NULL
    WHERE )sql",
                                    replaceable()));
  Statement find_ = prepare(
      concat("SELECT ", present_state,
             ", fingerprint = ?3, status, headers, body FROM semel_keys WHERE digest = ?2 AND NOT ", replaceable()));
  Statement settle_ = prepare(R"sql(
    UPDATE semel_keys SET state = ?4, status = nullif(?5, 0), headers = ?6, body = ?7,
                          expires_at = CASE WHEN ?4 = 2 THEN expires_at ELSE ?1 + retention END
    WHERE digest = ?2 AND attempt = ?3 AND state IN (0, 2))sql");
  Statement release_ = prepare("DELETE FROM semel_keys WHERE digest = ?2 AND attempt = ?3 AND state IN (0, 2)");
  Statement renew_ =
      prepare("UPDATE semel_keys SET lease_until = ?1 + ?4 WHERE digest = ?2 AND attempt = ?3 AND state = 0");
};

}  // namespace

std::unique_ptr<KeyStore> make_key_store(std::unique_ptr<Database> database) {
  return std::make_unique<SqliteKeys>(std::move(database));
}

}  // namespace semel::ledger::sqlite
