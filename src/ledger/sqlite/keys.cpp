#include <sqlite3.h>

#include "base/digest.hpp"
#include "base/text.hpp"
#include "ledger/sqlite/records.hpp"
#include "ledger/sqlite/volume.hpp"

namespace semel::ledger::sqlite {
namespace {

using rules::KeyState;
using rules::Resolution;
using Times = Database::Times;

/// Replays wait this long behind claims that are locked out.
constexpr Duration brief_lock_timeout = std::chrono::milliseconds{25};

// ?1 is the time in every statement, and ?2 the time by which expiry is judged. The numbers are those of KeyState.
constexpr std::string_view expired = "expires_at <= ?2";
constexpr std::string_view present_state = "present_state(state, lease_until <= ?1)";

// A claim's fingerprints are ?4 and ?5, and ?6 is whether it is repeatable.
constexpr std::string_view same_request = "fingerprint IN (?4, ?5)";
std::string replaceable() {
  return concat("(", expired, " OR can_take_over(", present_state, ", ?6 AND ", same_request, "))");
}

/// Lets a connection's statements call a rule of rules/key_record.hpp, with two numbers.
template <int (*rule)(int, int)>
void define_rule(const Database& database, const char* name) {
  const auto call = [](sqlite3_context* context, int /*count*/, sqlite3_value** arguments) {
    sqlite3_result_int(context, rule(sqlite3_value_int(arguments[0]), sqlite3_value_int(arguments[1])));
  };
  const int flags = SQLITE_UTF8 | SQLITE_DETERMINISTIC;
  if (sqlite3_create_function(database.connection(), name, 2, flags, nullptr, call, nullptr, nullptr) != SQLITE_OK) {
    throw Failure(sqlite3_errmsg(database.connection()));
  }
}

// No key of this ledger is transactional.
int present_state_rule(int stored, int lapsed) {
  return static_cast<int>(rules::present_state(static_cast<KeyState>(stored), lapsed != 0, false));
}
int can_take_over_rule(int present, int repeats) {
  return static_cast<int>(rules::can_take_over(static_cast<KeyState>(present), false, repeats != 0));
}
int can_settle_rule(int stored, int resolution) {
  return static_cast<int>(rules::can_settle(static_cast<KeyState>(stored), static_cast<Resolution>(resolution)));
}

Blob blob(const rules::KeyDigest& digest) { return {bytes_of(digest)}; }

class SqliteKeys final : public KeyStore {
 public:
  explicit SqliteKeys(std::unique_ptr<Database> database) : database_(std::move(database)) {
    database_->set_lock_timeout(brief_lock_timeout);
  }

  void apply(std::span<Settlement* const> settlements, std::span<Claim* const> claims) override {
    try {
      database_->transact([&] {
        const auto times = database_->times();
        for (auto* settlement : settlements) settle(*settlement, times.now);
        for (auto* each : claims) claim(*each, times);
      });
    } catch (const Failure& failure) {
      salvage(settlements, claims, failure);
    }
  }

  Result<> accept(std::span<Event* const> events) override {
    return guarded([&] {
      database_->transact([&] {
        for (auto* event : events) accept_event(*database_, *event);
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

  Result<Reaped> reap(std::int64_t most, bool short_of_space) override {
    return guarded([&] {
      if (database_->clock_watch().set_back_by() > Duration::zero()) bring_forward();
      return reap_for_gateway(*database_, {most, max_reaped_bytes}, short_of_space);
    });
  }

  Result<SpaceUse> measure() override {
    return guarded([&] {
      const auto volume = tend_volume(sqlite3_db_filename(database_->connection(), "main"));
      database_->limit_log(volume.within_reach / 16);
      const auto pragma = [&](const char* sql) { return (*database_)[sql].integer().value_or(0); };
      const auto page_bytes = pragma("PRAGMA page_size");
      const auto reusable = pragma("PRAGMA freelist_count") * page_bytes;
      return SpaceUse{(pragma("PRAGMA page_count") * page_bytes) - reusable, reusable + volume.room};
    });
  }

  Duration clock_step() const override { return database_->clock_watch().step(); }

  Result<> probe() override {
    return transact_waiting_longer([&] { (*database_)["UPDATE semel_version SET probes = probes + 1"].execute(); });
  }

  Result<std::vector<KeyRecord>> list(const KeyFilter& filter) override {
    return guarded([&] {
      const bool unanswered = filter.state == KeyState::running || filter.state == KeyState::unknown;
      auto statement = prepare(
          concat("SELECT digest, attempt, tenant, principal, use_case, key, ", present_state,
                 ", request, created_at, expires_at, status, ", filter.with_reply ? "headers, body" : "NULL, NULL",
                 ", id FROM semel_keys", unanswered && !filter.digest ? " INDEXED BY semel_keys_unanswered" : "",
                 " WHERE id < ?10 AND NOT ", expired, filter.digest ? " AND digest = ?3" : "",
                 unanswered ? " AND status IS NULL" : "", " AND (?4 IS NULL OR ", present_state,
                 " = ?4) AND tenant = ifnull(?5, tenant) AND principal = ifnull(?6, principal)",
                 " AND use_case = ifnull(?7, use_case) AND key = ifnull(?8, key) ORDER BY id DESC LIMIT ?9"));
      const auto state = filter.state ? std::optional(static_cast<std::int64_t>(*filter.state)) : std::nullopt;
      const auto times = database_->times();
      auto rows = statement.query(times.now, times.early, filter.digest ? blob(*filter.digest) : Blob{}, state,
                                  filter.tenant, filter.principal, filter.use_case, filter.key, filter.limit,
                                  filter.after.value_or(INT64_MAX));
      std::vector<KeyRecord> records;
      while (rows.next()) records.push_back(read_key_record(rows));
      return records;
    });
  }

  Result<std::int64_t> count_unknown() override {
    return guarded([&] {
      const auto sql = concat("SELECT count(*) FROM semel_keys WHERE status IS NULL AND expires_at > ?2 AND ",
                              present_state, " = 2");
      const auto times = database_->times();
      return prepare(sql).integer(times.now, times.early).value_or(0);
    });
  }

  Result<bool> overrule(const KeyRecord& seen, const std::optional<StoredReply>& reply) override {
    bool unchanged = false;
    const auto committed = transact_waiting_longer([&] {
      const auto times = database_->times();
      // Reopening it under attempt 0 shuts out a late reply.
      auto reopen =
          prepare(concat("UPDATE semel_keys SET attempt = 0, state = 2 WHERE digest = ?3 AND attempt = ?4 AND ",
                         present_state, " = ?5 AND NOT ", expired));
      unchanged = reopen.execute(times.now, times.early, blob(seen.attempt.digest), seen.attempt.id,
                                 static_cast<std::int64_t>(seen.state)) == 1;
      Settlement settlement;
      settlement.attempt = {seen.attempt.digest, 0};
      if (reply) {
        settlement.resolution = Resolution::finished;
        settlement.status = reply->status;
        settlement.headers = reply->headers;
        settlement.body = reply->body;
      }
      if (unchanged) settle(settlement, times.now);
    });
    return committed ? Result(unchanged) : committed.error();
  }

 private:
  Statement prepare(std::string_view sql) const { return {database_->connection(), sql}; }

  Result<> transact_waiting_longer(const std::function<void()>& work) {
    database_->set_lock_timeout(Database::usual_lock_timeout);
    auto committed = guarded([&] { database_->transact(work); });
    database_->set_lock_timeout(brief_lock_timeout);
    return committed;
  }

  void claim(Claim& claim, const Times& times) {
    const auto& scope = claim.scope;
    claim.found.reset();
    if (!claim.may_take()) {
      find(claim, times);
      return;
    }
    const auto taken = claim_.execute(times.now, times.early, blob(claim.attempt.digest), Blob{claim.fingerprint},
                                      Blob{claim.known_as}, claim.repeatable, claim.attempt.id, claim.lease,
                                      claim.retention, rules::unknown_retention, times.late, scope.tenant,
                                      scope.principal, scope.use_case, scope.key, claim.request);
    if (taken == 1) return;
    find(claim, times);
    if (!claim.found) throw Failure("a key is in the index but not in the table");
  }

  void find(Claim& claim, const Times& times) {
    auto rows = find_.query(times.now, times.early, blob(claim.attempt.digest), Blob{claim.fingerprint},
                            Blob{claim.known_as}, claim.repeatable, static_cast<std::int64_t>(claim.max_body_bytes));
    if (!rows.next()) return;
    auto& found = claim.found.emplace(Claim::Record{static_cast<KeyState>(rows.integer(0)), rows.integer(1) != 0});
    if (!found.same_request) {
      found.fingerprint = rows.bytes(2);
      return;
    }
    found.reply = {static_cast<int>(rows.integer(3)), std::string(rows.bytes(4)), std::string(rows.bytes(5))};
    if (rows.is_null(5)) found.unread_body_bytes = rows.integer(6);
  }

  void settle(Settlement& settlement, Time now) {
    const auto& [digest, id] = settlement.attempt;
    const auto resolution = static_cast<std::int64_t>(settlement.stored_resolution());
    const auto changed = settlement.resolution == Resolution::release
                             ? release_.execute(now, blob(digest), id, resolution)
                             : settle_.execute(now, blob(digest), id, resolution, settlement.status,
                                               Blob{settlement.headers}, Blob{settlement.stored_body()});
    settlement.result = changed == 1 ? rules::SettleResult::applied : rules::SettleResult::superseded;
  }

  /// After a failed commit: one reply that does not fit must not lose the others, and replays need no writing.
  void salvage(std::span<Settlement* const> settlements, std::span<Claim* const> claims, const Failure& failure) {
    bool busy = failure.busy();
    for (auto* settlement : settlements) {
      settlement->failure = failure.error();
      try {
        if (busy) continue;
        database_->transact([&] { settle(*settlement, database_->now()); });
        settlement->failure.reset();
      } catch (const Failure& again) {
        busy = again.busy();
      }
    }
    for (auto* claim : claims) {
      claim->found.reset();
      const auto looked = guarded([&] { find(*claim, database_->times()); });
      if (!looked || (!claim->found && claim->may_take())) claim->failure = failure.error();
    }
  }

  /// After the clock was set back, whatever it had timed would wait that much longer. A message that its producer put
  /// off keeps its time.
  void bring_forward() {
    database_->transact([&] {
      const Time now = database_->now();
      const Duration step = database_->clock_watch().set_back_by();
      prepare(R"sql(UPDATE semel_keys SET lease_until = max(lease_until - ?2, ?1)
                    WHERE status IS NULL AND state = 0 AND lease_until > ?1)sql")
          .execute(now + lease_after_clock_step, step);
      prepare(R"sql(
        UPDATE semel_outbox_queue SET not_before = min(not_before, max(not_before - ?3, ?1)),
                                      due_at = min(due_at, max(due_at - ?3, iif(holder IS NULL, ?1, ?2)))
        WHERE (due_at > ?1 OR not_before > ?1)
          AND not_before <= max(?1, (SELECT created_at FROM semel_outbox m WHERE m.number = semel_outbox_queue.number)))sql")
          .execute(now, now + lease_after_clock_step, step);
    });
    database_->clock_watch().mended();
  }

  std::unique_ptr<Database> database_;

  Statement claim_ = prepare(concat(R"sql(
    INSERT INTO semel_keys (digest, attempt, state, lease_until, expires_at, retention, created_at, fingerprint,
                            tenant, principal, use_case, key, request)
    VALUES (?3, ?7, 0, ?1 + ?8, ?11 + max(?9, ?10), ?9, ?11, ?4, ?12, ?13, ?14, ?15, ?16)
    ON CONFLICT (digest) DO UPDATE SET
      attempt = ?7, state = 0, lease_until = ?1 + ?8, expires_at = excluded.expires_at, retention = ?9, created_at = ?11,
      fingerprint = ?4, request = ?16, status = NULL, headers = NULL, body = NULL
    WHERE )sql",
                                    replaceable()));
  Statement find_ = prepare(concat("SELECT ", present_state, ", ", same_request,
                                   ", fingerprint, status, headers, iif(length(body) <= ?7, body, NULL), length(body) "
                                   "FROM semel_keys WHERE digest = ?3 AND NOT ",
                                   replaceable()));
  // The clock may have been set back since the claim.
  Statement settle_ = prepare(R"sql(
    UPDATE semel_keys SET state = ?4, status = nullif(?5, 0), headers = ?6, body = ?7,
                          expires_at = CASE WHEN ?4 = 2 THEN expires_at ELSE max(?1, created_at) + retention END
    WHERE digest = ?2 AND attempt = ?3 AND can_settle(state, ?4))sql");
  Statement release_ = prepare("DELETE FROM semel_keys WHERE digest = ?2 AND attempt = ?3 AND can_settle(state, ?4)");
  Statement renew_ =
      prepare("UPDATE semel_keys SET lease_until = ?1 + ?4 WHERE digest = ?2 AND attempt = ?3 AND state = 0");
};

}  // namespace

std::unique_ptr<KeyStore> make_key_store(std::unique_ptr<Database> database) {
  define_rule<present_state_rule>(*database, "present_state");
  define_rule<can_take_over_rule>(*database, "can_take_over");
  define_rule<can_settle_rule>(*database, "can_settle");
  return std::make_unique<SqliteKeys>(std::move(database));
}

}  // namespace semel::ledger::sqlite
