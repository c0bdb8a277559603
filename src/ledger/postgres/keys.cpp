#include <algorithm>
#include <map>

#include "base/digest.hpp"
#include "ledger/postgres/records.hpp"
#include "rules/clock_watch.hpp"

namespace semel::ledger::postgres {
namespace {

using rules::KeyState;
using rules::SettleResult;

/// A key that is changing under a claim is looked at again this often, and then counts as in flight.
constexpr int max_deferrals = 5;
/// A commit whose connection broke is repeated at once, but not one that has kept its requests waiting for this long.
constexpr Duration max_time_before_repeat = std::chrono::seconds{1};
constexpr Duration mark_interval = std::chrono::seconds{30};

const rules::KeyDigest& digest_of(const Operation* operation) { return operation->attempt.digest; }
std::int64_t id_of(const Operation* operation) { return operation->attempt.id; }

StoredReply reply_from(const Rows& rows, int first) {
  return {static_cast<int>(rows.integer(first)), rows.text(first + 1), rows.text(first + 2)};
}

std::optional<Bytes> as_bytes(const std::optional<std::string>& text) {
  return text ? std::optional(Bytes{*text}) : std::nullopt;
}

Command claim_command(std::span<Claim* const> claims, Time earliest, Time latest) {
  const auto scope_part = [&](std::string rules::KeyScope::* part) {
    return array_of(claims, [part](const Claim* claim) { return Bytes{claim->scope.*part}; });
  };
  return {
      "SELECT * FROM semel.take_keys($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18)",
      array_of(claims, digest_of),
      array_of(claims, id_of),
      array_of(claims, [](const Claim* claim) { return Bytes{claim->fingerprint}; }),
      array_of(claims, [](const Claim* claim) { return Bytes{claim->known_as}; }),
      array_of(claims, &Claim::lease),
      array_of(claims, &Claim::retention),
      array_of(claims, &Claim::repeatable),
      array_of(claims, &Claim::transactional),
      array_of(claims, &Claim::may_take),
      array_of(claims, [](const Claim* claim) { return static_cast<std::int64_t>(claim->max_body_bytes); }),
      scope_part(&rules::KeyScope::tenant),
      scope_part(&rules::KeyScope::principal),
      scope_part(&rules::KeyScope::use_case),
      scope_part(&rules::KeyScope::key),
      array_of(claims, [](const Claim* claim) { return Bytes{claim->request}; }),
      rules::unknown_retention,
      earliest,
      latest};
}

Command settle_command(std::span<Settlement* const> all) {
  return {"SELECT * FROM semel.settle_keys($1, $2, $3, $4, $5, $6, $7)",
          array_of(all, digest_of),
          array_of(all, id_of),
          array_of(all, &Settlement::transactional),
          array_of(all, [](const Settlement* each) { return static_cast<int>(each->stored_resolution()); }),
          array_of(all, &Settlement::status),
          array_of(all, [](const Settlement* each) { return Bytes{each->headers}; }),
          array_of(all, [](const Settlement* each) { return Bytes{each->stored_body()}; })};
}

void read_claims(Rows& rows, std::span<Claim* const> claims) {
  for (auto* claim : claims) claim->found.reset();
  while (rows.next()) {
    auto& claim = *claims[rows.integer(0) - 1];
    if (rows.integer(1) < 0) continue;
    claim.deferred = rows.is_null(1) && ++claim.deferrals <= max_deferrals;
    const auto unread = static_cast<std::size_t>(rows.is_null(5) ? rows.integer(6) : 0);
    claim.found = {static_cast<KeyState>(rows.integer(1)), rows.is_null(2), reply_from(rows, 3), unread, rows.text(2)};
  }
}

SettleResult result_named(std::string_view fate) {
  if (fate == "lost") return SettleResult::superseded;
  if (fate == "committed") return SettleResult::receipt_found;
  return fate == "committing" ? SettleResult::committing : SettleResult::no_receipt;
}

void read_settlements(Rows& rows, std::span<Settlement* const> settlements) {
  for (auto* settlement : settlements) settlement->result = SettleResult::applied;
  while (rows.next()) {
    auto& settlement = *settlements[rows.integer(0) - 1];
    settlement.result = result_named(rows.bytes(1));
    if (settlement.result == SettleResult::receipt_found) settlement.receipt = reply_from(rows, 2);
  }
}

class PostgresKeys final : public KeyStore {
 public:
  PostgresKeys(std::unique_ptr<Connection> connection, BacklogReaper::Connect connect_again)
      : connection_(std::move(connection)), watches_clock_(connect_again != nullptr) {
    if (connect_again) backlog_.emplace(std::move(connect_again));
    if (watches_clock_) clock_watch_.expect(wall_clock().now(), steady_clock().now());
  }

  void apply(std::span<Settlement* const> settlements, std::span<Claim* const> claims) override {
    const Time started = steady_clock().now();
    auto result = try_batch(settlements, claims);
    if (result) return;
    // A settlement can run twice, since it knows its own earlier work.
    const bool is_in_doubt = result.error().kind == Error::Kind::outcome_unknown;
    if (is_in_doubt && steady_clock().now() - started < max_time_before_repeat) result = try_batch(settlements, claims);
    if (result) return;
    for (auto* settlement : settlements) settlement->failure = result.error();
    for (auto* claim : claims) {
      claim->failure = result.error();
      claim->deferred = false;
    }
  }

  Result<> accept(std::span<Event* const> events) override {
    return commit([&] {
      const Time steady = steady_clock().now();
      auto known = connection_->query(
          "SELECT * FROM semel.take_events($1, $2, $3, $4, $5, $6, $7, $8, $9)", array_of(events, digest_of),
          array_of(events, [](const Event* each) { return Bytes{each->variant}; }),
          array_of(events, [](const Event* each) { return std::string_view(each->message.id); }),
          array_of(events, [](const Event* each) { return std::string_view(each->message.destination); }),
          array_of(events, [](const Event* each) { return Bytes{each->head}; }),
          array_of(events, [](const Event* each) { return Bytes{each->message.payload}; }), rules::event_id_retention,
          clock_watch_.earliest(steady), clock_watch_.latest(steady));
      for (auto* event : events) event->known_variant.reset();
      while (known.next()) events[known.integer(0) - 1]->known_variant = known.text(1);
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

  Result<Reaped> reap(std::int64_t most, bool short_of_space) override {
    if (!doubtful_.empty()) {
      if (const auto released = commit([&] { release_doubtful(); }); !released) return released.error();
    }
    return guarded([&] {
      const Time early = read_clock();
      mark_time();
      if (clock_watch_.set_back_by() > Duration::zero()) bring_forward();
      if (backlog_ && backlog_->is_running()) return Reaped{};
      const auto reaped = reap_batch(*connection_, most, early, short_of_space);
      if (!backlog_ || reaped.bytes < max_reaped_bytes) return reaped;
      backlog_->start(most, early, short_of_space);
      return Reaped{};
    });
  }

  Result<SpaceUse> measure() override {
    return guarded([&] { return SpaceUse{connection_->query("SELECT semel.used_bytes()").only().integer(0)}; });
  }

  Duration clock_step() const override { return clock_watch_.step(); }

  Result<> probe() override {
    return guarded([&] { connection_->query("SELECT semel.probe()"); });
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
  /// A claim that was reported as failed, and may have been committed. Its request was never sent, so it must not turn
  /// unknown. Its commit may still be on its way, so finding no such claim once proves nothing.
  struct Doubtful {
    Settlement release;
    Time first_missed_at = Time::max();
  };
  static constexpr std::size_t max_doubtful = 65'536;
  static constexpr Duration doubt_lasts = std::chrono::minutes{2};

  /// A commit that was given up can be seen before a synchronous standby has it. Work that finds it done writes
  /// nothing, and so would not wait for the standby either. The probe does, and for all that came before it.
  Result<> commit(const std::function<void()>& work) {
    auto result = guarded([&] {
      if (needs_flush_) or_throw(probe());
      needs_flush_ = false;
      work();
    });
    needs_flush_ = needs_flush_ || (!result && result.error().kind == Error::Kind::outcome_unknown);
    return result;
  }

  Result<> try_batch(std::span<Settlement* const> settlements, std::span<Claim* const> claims) {
    const auto is_doubtful = [&](const Claim* claim) { return doubtful_.contains(claim->attempt.digest); };
    if (std::ranges::any_of(claims, is_doubtful)) {
      if (auto released = commit([&] { release_doubtful(); }); !released) return released;
    }
    auto result = commit([&] { commit_batch(settlements, claims); });
    if (!result && result.error().kind == Error::Kind::outcome_unknown) {
      for (auto* claim : claims) doubt(*claim);
    }
    return result;
  }

  /// The claim goes on as a new attempt. The old one's commit may arrive at any time, even after a later release, and
  /// would then open its fence again. So no request is ever sent as that attempt.
  void doubt(Claim& claim) {
    if (claim.may_take() && doubtful_.size() < max_doubtful) {
      auto& release = doubtful_.emplace(claim.attempt.digest, Doubtful{})->second.release;
      release.attempt = claim.attempt;
      release.transactional = claim.transactional;
    }
    claim.attempt.id = random_number();
  }

  void commit_batch(std::span<Settlement* const> settlements, std::span<Claim* const> claims) {
    const Time steady = steady_clock().now();
    std::vector<Command> commands;
    if (!claims.empty()) {
      commands.push_back(claim_command(claims, clock_watch_.earliest(steady), clock_watch_.latest(steady)));
    }
    if (!settlements.empty()) commands.push_back(settle_command(settlements));
    auto results = connection_->run(commands);
    if (!claims.empty()) read_claims(results.front(), claims);
    if (!settlements.empty()) read_settlements(results.at(commands.size() - 1), settlements);
  }

  void release_doubtful() {
    std::vector<Settlement*> releases;
    releases.reserve(doubtful_.size());
    for (auto& [digest, doubtful] : doubtful_) releases.push_back(&doubtful.release);
    commit_batch(releases, {});
    const Time now = steady_clock().now();
    for (auto& [digest, doubtful] : doubtful_) doubtful.first_missed_at = std::min(doubtful.first_missed_at, now);
    std::erase_if(doubtful_, [&](const auto& entry) {
      return entry.second.release.result == SettleResult::applied || now - entry.second.first_missed_at > doubt_lasts;
    });
  }

  /// Gives the time by which expiry is judged.
  Time read_clock() {
    const Time asked_at = steady_clock().now();
    const Time server = connection_->query("SELECT semel.clock()").only().time(0);
    const Time answered_at = steady_clock().now();
    if (watches_clock_) clock_watch_.observe(server, answered_at, answered_at - asked_at);
    return std::min(server, clock_watch_.latest(answered_at));
  }

  /// If a lock is in the way, the next call tries again.
  void bring_forward() {
    const auto brought = guarded([&] {
      connection_->query("SELECT semel.bring_forward($1, $2)", clock_watch_.set_back_by(), lease_after_clock_step);
    });
    if (brought) {
      clock_watch_.mended();
      return;
    }
    if (brought.error().kind != Error::Kind::conflict) throw Failure(brought.error().message);
  }

  /// For the functions that applications call; see semel.marked_time.
  void mark_time() {
    const Time steady = steady_clock().now();
    if (!watches_clock_ || steady < next_mark_) return;
    connection_->query("SELECT semel.mark_time($1)", clock_watch_.believed(steady));
    next_mark_ = steady + mark_interval;
  }

  std::unique_ptr<Connection> connection_;
  bool watches_clock_;
  rules::ClockWatch clock_watch_;
  Time next_mark_;
  std::optional<BacklogReaper> backlog_;
  std::multimap<rules::KeyDigest, Doubtful> doubtful_;
  bool needs_flush_ = false;
};

}  // namespace

std::unique_ptr<KeyStore> make_key_store(std::unique_ptr<Connection> connection, BacklogReaper::Connect connect_again) {
  return std::make_unique<PostgresKeys>(std::move(connection), std::move(connect_again));
}

}  // namespace semel::ledger::postgres
