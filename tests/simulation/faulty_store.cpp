#include "simulation/faulty_store.hpp"

#include "ledger/sqlite/records.hpp"

namespace semel::simulation {
namespace {

using ledger::sqlite::Database;

/// One process's way to the database.
struct Access {
  /// Runs one transaction, unless a fault comes between. Failures are thrown.
  void commit(const std::function<void()>& transaction) const {
    const Time now = machine.world().now();
    if (!machine.is_up() || now < faults.failing_until) throw Failure("disk I/O error");
    if (now < faults.locked_until) throw Failure("database is locked", Error::Kind::conflict);
    transaction();
    if (std::exchange(faults.crashes_after_commit, false)) machine.crash(false);
    if (!machine.is_up() || now < faults.losing_answers_until) {
      throw Failure("disk I/O error", Error::Kind::outcome_unknown);
    }
  }

  /// The same for a call that gives a Result.
  template <class Call>
  auto commit_call(const Call& call) const {
    std::optional<decltype(call())> result;
    const auto committed = guarded([&] { commit([&] { result = call(); }); });
    return committed ? std::move(*result) : committed.error();
  }

  Machine& machine;
  StoreFaults& faults;
  Plant plant;
};

class FaultyKeys final : public ledger::KeyStore {
 public:
  FaultyKeys(std::unique_ptr<ledger::KeyStore> real, const Access& access) : real_(std::move(real)), access_(access) {}

  void apply(std::span<ledger::Settlement* const> settlements, std::span<ledger::Claim* const> claims) override {
    const auto committed = guarded([&] {
      access_.commit([&] { apply_with_plant(access_.plant, access_.machine.world(), *real_, settlements, claims); });
    });
    if (committed) return;
    for (auto* settlement : settlements) settlement->failure = committed.error();
    for (auto* claim : claims) claim->failure = committed.error();
  }

  Result<> accept(std::span<ledger::Event* const> events) override {
    return access_.commit_call(
        [&] { return accept_with_plant(access_.plant, access_.machine.world(), *real_, events); });
  }
  Result<> renew(std::span<const ledger::Renewal> renewals) override {
    return access_.commit_call([&] { return real_->renew(renewals); });
  }
  Result<ledger::Reaped> reap(std::int64_t most, bool short_of_space) override {
    return access_.commit_call([&] { return real_->reap(most, short_of_space); });
  }

  Result<ledger::SpaceUse> measure() override {
    constexpr std::int64_t gigabyte = std::int64_t{1} << 30;
    const bool is_full = access_.machine.world().now() < access_.faults.full_until;
    return ledger::SpaceUse{gigabyte, is_full ? 0 : 100 * gigabyte};
  }

  Duration clock_step() const override { return real_->clock_step(); }
  Result<> probe() override { return real_->probe(); }
  Result<std::vector<ledger::KeyRecord>> list(const ledger::KeyFilter& filter) override { return real_->list(filter); }
  Result<std::int64_t> count_unknown() override { return real_->count_unknown(); }
  Result<bool> overrule(const ledger::KeyRecord& seen, const std::optional<ledger::StoredReply>& reply) override {
    return real_->overrule(seen, reply);
  }

 private:
  std::unique_ptr<ledger::KeyStore> real_;
  Access access_;
};

class FaultyOutbox final : public ledger::OutboxRecords {
 public:
  FaultyOutbox(std::unique_ptr<Database> database, const Access& access)
      : database_(std::move(database)), real_(make_outbox_records(*database_)), access_(access) {}

  void turn(std::span<ledger::Round> rounds, std::int64_t holder) override {
    plant_in_reports(access_.plant, rounds);
    access_.commit([&] { real_->turn(rounds, holder); });
  }
  std::int64_t correct_timings(std::int64_t after, Duration lease) override {
    access_.commit([&] { after = real_->correct_timings(after, lease); });
    return after;
  }

  std::string put(const Message& message) override { return real_->put(message); }
  std::vector<std::string> destinations() override { return real_->destinations(); }
  std::vector<ledger::MessageRecord> list(const ledger::MessageFilter& filter) override { return real_->list(filter); }
  ledger::MessageContent read(std::int64_t number) override { return real_->read(number); }
  std::int64_t retry(const std::string& destination, std::span<const std::int64_t> numbers) override {
    return real_->retry(destination, numbers);
  }
  std::int64_t discard(const std::string& destination, std::span<const std::int64_t> numbers) override {
    return real_->discard(destination, numbers);
  }
  std::vector<ledger::Backlog> backlog() override { return real_->backlog(); }

 private:
  std::unique_ptr<Database> database_;
  std::unique_ptr<ledger::OutboxRecords> real_;
  Access access_;
};

/// A relay uses nothing of a session but its outbox.
class OutboxSession final : public ledger::Session {
 public:
  explicit OutboxSession(std::unique_ptr<ledger::OutboxRecords> records) { outbox = std::move(records); }

  bool in_transaction() const override { return false; }
  void begin() override { refuse("a relay begins no transaction"); }
  void commit() override { refuse("a relay begins no transaction"); }
  void rollback() noexcept override {}
  std::int64_t reap(std::int64_t /*most*/) override { refuse("a relay does not reap"); }
};

class FaultyStore final : public ledger::Store {
 public:
  FaultyStore(sqlite3* connection, const Access& access) : connection_(connection), access_(access) {}

  std::string name() const override { return "simulated"; }
  Result<> check() const override { return {}; }
  Result<> back_up(const std::string& /*file*/) const override { return Error{"it has no file"}; }

  Result<std::unique_ptr<ledger::KeyStore>> open_keys(User /*user*/) const override {
    return std::unique_ptr<ledger::KeyStore>(std::make_unique<FaultyKeys>(make_key_store(attach()), access_));
  }
  Result<Ledger> open_ledger(User /*user*/) const override {
    return Ledger(std::make_unique<OutboxSession>(std::make_unique<FaultyOutbox>(attach(), access_)));
  }

 private:
  std::unique_ptr<Database> attach() const { return attach_database(connection_, access_.machine.platform()); }

  sqlite3* connection_;
  Access access_;
};

}  // namespace

std::unique_ptr<ledger::Store> make_faulty_store(sqlite3* connection, Machine& machine, StoreFaults& faults,
                                                 Plant plant) {
  return std::make_unique<FaultyStore>(connection, Access{machine, faults, plant});
}

std::unique_ptr<Database> attach_database(sqlite3* connection, const Platform& platform) {
  return std::make_unique<Database>(connection, Database::Clocks{platform.wall_clock, platform.steady_clock});
}

}  // namespace semel::simulation
