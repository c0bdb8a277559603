#include <algorithm>
#include <deque>

#include "base/digest.hpp"
#include "ledger/postgres/records.hpp"

namespace semel::ledger::postgres {
namespace {

using rules::KeyState;

/// A key that is changing under a claim is looked at again this often, and then counts as in flight.
constexpr int max_deferrals = 5;

const rules::KeyDigest& digest_of(const Operation* operation) { return operation->attempt.digest; }
std::int64_t id_of(const Operation* operation) { return operation->attempt.id; }

StoredReply reply_from(const Rows& rows, int first) {
  return {static_cast<int>(rows.integer(first)), rows.text(first + 1), rows.text(first + 2)};
}

std::optional<Bytes> as_bytes(const std::optional<std::string>& text) {
  return text ? std::optional(Bytes{*text}) : std::nullopt;
}

Command claim_command(std::span<Claim* const> claims) {
  const auto scope_part = [&](std::string rules::KeyScope::* part) {
    return array_of(claims, [part](const Claim* claim) { return Bytes{claim->scope.*part}; });
  };
  return {"SELECT * FROM semel.claim_keys($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14)",
          array_of(claims, digest_of),
          array_of(claims, id_of),
          array_of(claims, [](const Claim* claim) { return Bytes{bytes_of(claim->fingerprint)}; }),
          array_of(claims, &Claim::lease),
          array_of(claims, &Claim::retention),
          array_of(claims, &Claim::repeatable),
          array_of(claims, &Claim::transactional),
          scope_part(&rules::KeyScope::tenant),
          scope_part(&rules::KeyScope::principal),
          scope_part(&rules::KeyScope::use_case),
          scope_part(&rules::KeyScope::key),
          array_of(claims, [](const Claim* claim) { return Bytes{claim->request}; }),
          rules::unknown_retention,
          static_cast<std::int64_t>(KeyStore::max_batch_bytes)};
}

Command settle_command(std::span<Settlement* const> all) {
  return {"SELECT * FROM semel.settle_keys($1, $2, $3, $4, $5, $6, $7)",
          array_of(all, digest_of),
          array_of(all, id_of),
          array_of(all, &Settlement::transactional),
          array_of(all, [](const Settlement* each) { return each->state ? static_cast<int>(*each->state) : -1; }),
          array_of(all, [](const Settlement* each) { return each->reply.status; }),
          array_of(all, [](const Settlement* each) { return Bytes{each->reply.headers}; }),
          array_of(all, [](const Settlement* each) { return Bytes{each->reply.body}; })};
}

void read_claims(Rows& rows, std::span<Claim* const> claims) {
  for (auto* claim : claims) claim->found.reset();
  std::size_t bytes_read = 0;
  while (rows.next()) {
    auto& claim = *claims[rows.integer(0) - 1];
    claim.deferred = rows.is_null(1) && (bytes_read >= KeyStore::max_batch_bytes || ++claim.deferrals <= max_deferrals);
    claim.found = {static_cast<KeyState>(rows.integer(1)), rows.is_null(1) || rows.integer(2) == 1,
                   reply_from(rows, 3)};
    bytes_read += claim.found->reply.body.size();
  }
}

void read_settlements(Rows& rows, std::span<Settlement* const> settlements) {
  for (auto* settlement : settlements) {
    settlement->applied = true;
    settlement->committing = false;
  }
  while (rows.next()) {
    auto& settlement = *settlements[rows.integer(0) - 1];
    const auto fate = rows.bytes(1);
    settlement.applied = fate != "lost";
    settlement.committing = fate == "committing";
    if (fate == "committed") settlement.receipt = reply_from(rows, 2);
  }
}

class PostgresKeys final : public KeyStore {
 public:
  explicit PostgresKeys(std::unique_ptr<Connection> connection) : connection_(std::move(connection)) {}

  void apply(std::span<Settlement* const> settlements, std::span<Claim* const> claims) override {
    if (!doubtful_.empty()) (void)guarded([&] { release_doubtful(); });
    const auto commit = [&] { return guarded([&] { commit_batch(settlements, claims); }); };
    auto result = commit();
    const bool in_doubt = !result && result.error().kind == Error::Kind::outcome_unknown;
    // A batch can run twice: each operation knows its own earlier work by its attempt.
    if (!result && result.error().kind != Error::Kind::failed) result = commit();
    if (result) return;
    for (auto* settlement : settlements) settlement->failure = result.error();
    for (auto* claim : claims) {
      claim->failure = result.error();
      if (!in_doubt && result.error().kind != Error::Kind::outcome_unknown) continue;
      if (doubtful_.size() == max_doubtful) doubtful_.pop_front();
      auto& release = doubtful_.emplace_back();
      release.attempt = claim->attempt;
      release.transactional = claim->transactional;
    }
  }

  Result<> accept(std::span<Event* const> events) override {
    return guarded([&] {
      auto fresh = connection_->query(
          "SELECT * FROM semel.accept_events($1, $2, $3, $4, $5, $6)", array_of(events, digest_of),
          array_of(events, [](const Event* each) { return std::string_view(each->message.id); }),
          array_of(events, [](const Event* each) { return std::string_view(each->message.destination); }),
          array_of(events, [](const Event* each) { return Bytes{each->head}; }),
          array_of(events, [](const Event* each) { return Bytes{each->message.payload}; }), event_id_retention);
      for (auto* event : events) event->duplicate = true;
      while (fresh.next()) events[fresh.integer(0) - 1]->duplicate = false;
    });
  }

  Result<> renew(std::span<const Renewal> renewals) override {
    return guarded([&] {
      connection_->query("SELECT semel.renew_keys($1, $2, $3)",
                         array_of(renewals, [](const Renewal& each) { return each.attempt.digest; }),
                         array_of(renewals, [](const Renewal& each) { return each.attempt.id; }),
                         array_of(renewals, &Renewal::lease));
    });
  }

  Result<std::int64_t> reap(std::int64_t most) override {
    return guarded([&] {
      if (!doubtful_.empty()) release_doubtful();
      const auto keys = connection_->query("SELECT semel.reap_keys($1)", most).only().integer(0);
      return keys + connection_->query("SELECT semel.reap($1)", most).only().integer(0);
    });
  }

  Result<std::vector<KeyRecord>> list(const KeyFilter& filter) override {
    return guarded([&] {
      const auto state = filter.state ? std::optional(static_cast<int>(*filter.state)) : std::nullopt;
      // The time is a parameter so that the scan can run in parallel, and only the page is joined.
      const Time now = connection_->query("SELECT semel.clock()").only().time(0);
      auto rows = connection_->query(
          R"sql(
        SELECT digest, attempt, tenant, principal, use_case, key,
               CASE WHEN a.status IS NULL THEN semel.present_state(state, lease_until <= $9, transactional) ELSE 1 END,
               request, created_at, expires_at, coalesce(a.status, k.status),
               CASE WHEN $8 THEN coalesce(a.headers, k.headers) END, CASE WHEN $8 THEN coalesce(a.body, k.body) END,
               created_at
        FROM (SELECT digest FROM semel.keys k
              WHERE expires_at > $9 AND ($1 IS NULL OR digest = $1) AND ($10 IS NULL OR (created_at, digest) < ($10, $11))
                AND ($3 IS NULL OR tenant = $3) AND ($4 IS NULL OR principal = $4) AND ($5 IS NULL OR use_case = $5)
                AND ($6 IS NULL OR key = $6)
                AND ($2 IS NULL OR ($2 NOT IN (0, 2) OR status IS NULL) AND $2 = CASE
                  WHEN state IN (0, 2) AND (digest, attempt) IN (SELECT digest, attempt FROM semel.attempts WHERE status IS NOT NULL)
                  THEN 1 ELSE semel.present_state(state, lease_until <= $9, transactional) END)
              ORDER BY created_at DESC, digest DESC LIMIT $7) page
        JOIN semel.keys k USING (digest) LEFT JOIN semel.attempts a USING (digest, attempt)
        ORDER BY created_at DESC, digest DESC)sql",
          filter.digest, state, as_bytes(filter.tenant), as_bytes(filter.principal), as_bytes(filter.use_case),
          as_bytes(filter.key), filter.limit, filter.with_reply, now,
          filter.after ? std::optional(epoch_2000 + Duration{*filter.after}) : std::nullopt, filter.after_digest);
      std::vector<KeyRecord> records;
      while (rows.next()) records.push_back(read_key_record(rows));
      return records;
    });
  }

  Result<std::int64_t> count_unknown() override {
    return guarded([&] {
      return connection_
          ->query(R"sql(
        SELECT count(*) FROM semel.keys k LEFT JOIN semel.attempts a USING (digest, attempt), semel.clock() t
        WHERE k.status IS NULL AND a.status IS NULL AND expires_at > t
          AND semel.present_state(state, lease_until <= t, transactional) = 2)sql")
          .only()
          .integer(0);
    });
  }

  Result<bool> overrule(const KeyRecord& seen, const std::optional<StoredReply>& reply) override {
    return guarded([&] {
      const auto stored = reply.value_or(StoredReply{});
      return connection_
                 ->query("SELECT semel.overrule_key($1, $2, $3, nullif($4, 0), $5, $6)", seen.attempt.digest,
                         seen.attempt.id, static_cast<int>(seen.state), stored.status, Bytes{stored.headers},
                         Bytes{stored.body})
                 .only()
                 .integer(0) == 1;
    });
  }

 private:
  static constexpr std::size_t max_doubtful = 65'536;

  void commit_batch(std::span<Settlement* const> settlements, std::span<Claim* const> claims) {
    std::vector<Command> commands;
    if (!claims.empty()) commands.push_back(claim_command(claims));
    if (!settlements.empty()) commands.push_back(settle_command(settlements));
    auto results = connection_->run(commands);
    if (!claims.empty()) read_claims(results.front(), claims);
    if (!settlements.empty()) read_settlements(results.at(commands.size() - 1), settlements);
  }

  void release_doubtful() {
    std::vector<Settlement*> releases;
    releases.reserve(doubtful_.size());
    for (auto& release : doubtful_) releases.push_back(&release);
    commit_batch(releases, {});
    doubtful_.clear();
  }

  std::unique_ptr<Connection> connection_;
  /// Claims that were reported as failed, and may have been committed. Their requests were never sent, so they must not
  /// turn unknown.
  std::deque<Settlement> doubtful_;
};

}  // namespace

std::unique_ptr<KeyStore> make_key_store(std::unique_ptr<Connection> connection) {
  return std::make_unique<PostgresKeys>(std::move(connection));
}

}  // namespace semel::ledger::postgres
