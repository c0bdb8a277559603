#include <future>
#include <map>
#include <shared_mutex>

#include "base/await_answer.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "counters/redis/node.hpp"
#include "counters/redis/topology.hpp"

namespace semel::counters::redis {
namespace {

constexpr Duration discovery_interval = std::chrono::seconds{1};
constexpr Duration upkeep_interval = std::chrono::milliseconds{100};

bool is_renewed_here(const Operation& operation) {
  return operation.limit.algorithm == Algorithm::concurrent && operation.limit.window == Limit::max_window;
}

// The owner is the first base so that a node's calls need no thunk, which GCC 12 can inline into a wrong call.
class RedisStore final : Node::Owner, public CounterStore {
 public:
  explicit RedisStore(Config config) : config_(std::move(config)), topology_(config_) {}

  ~RedisStore() override {
    upkeep_ = {};
    closing_ = true;
    // No node is added from here on, but one may still hand work to another.
    for (const auto& node : all_nodes()) node->stop();
  }

  RedisStore(const RedisStore&) = delete;
  RedisStore& operator=(const RedisStore&) = delete;

  Result<> start() {
    // On another thread, since it has to block a signal.
    auto failure = std::async(std::launch::async, [&] {
                     block_broken_pipe_signal();
                     return discover();
                   }).get();
    if (!failure) failure = probe();
    if (failure && (!config_.options.may_start_without || failure->kind() == misconfiguration)) {
      return Error{failure->what()};
    }
    started_ = true;
    if (failure) report_down(*failure);
    upkeep_ = std::jthread([this](const std::stop_token& stop) { keep_up(stop); });
    return {};
  }

  const std::string& key_prefix() const override { return config_.options.prefix; }

  bool is_up() const override {
    const std::shared_lock lock(slots_mutex_);
    return std::ranges::all_of(slots_, [](const auto& node) { return node && node->is_up(); });
  }

  void submit(std::shared_ptr<Transaction> transaction) override {
    const auto& first = transaction->operations.front();
    if (first.op == Operation::Op::undo && is_renewed_here(first)) {
      const std::lock_guard lock(mutex_);
      leases_.erase(first.decision.lease.serial);
    }
    // From the last, since a route's own limits follow the wider ones and refuse more often.
    transaction->next_operation = transaction->operations.size();
    route(std::move(transaction));
  }

 private:
  /// Several slots show up a cluster behind a plain URL, and a write shows up a replica or a missing right.
  std::optional<Failure> probe() {
    auto transaction = std::make_shared<Transaction>();
    for (const auto algorithm : {Algorithm::sliding, Algorithm::concurrent, Algorithm::fixed}) {
      const auto key = concat(key_prefix(), "{", static_cast<int>(algorithm), "}");
      transaction->operations.push_back(
          {.limit = {algorithm, Limit::max_quota, std::chrono::seconds{1}}, .key = key, .amount = 1});
    }
    const bool failed = await_answer<bool>([&](const auto& answer) {
      transaction->done = [answer](const Transaction& answered) { answer(answered.failed); };
      submit(transaction);
    });
    if (!failed) return std::nullopt;
    const std::lock_guard lock(mutex_);
    return last_failure_.value_or(Failure("it did not answer in time"));
  }

  /// Sends the next operations that are in one slot.
  void route(std::shared_ptr<Transaction> transaction) {
    const auto& operations = transaction->operations;
    const auto end = transaction->next_operation;
    const bool spread = keeps_slots_apart();
    const auto slot = spread ? slot_of(operations[end - 1].key) : 0;
    auto& begin = transaction->next_operation;
    for (--begin; begin > 0 && (!spread || slot_of(operations[begin - 1].key) == slot);) --begin;
    transaction->operations_in_call = end - begin;
    transaction->deadline = steady_clock().now() + config_.options.timeout * 2;
    const auto index = slot % slots_.size();
    if (const std::shared_lock lock(slots_mutex_); slots_[index] && slots_[index]->offer(transaction)) return;
    transaction->failed = true;
    finish(*transaction);
  }

  void advance(std::shared_ptr<Transaction> transaction) override {
    for (const auto& operation : current_operations(*transaction)) {
      transaction->blocked = transaction->blocked || (operation.op == Operation::Op::take && !operation.decision);
    }
    if (transaction->next_operation > 0 && !transaction->failed) {
      route(std::move(transaction));
    } else {
      finish(*transaction);
    }
  }

  void finish(Transaction& transaction) {
    if (transaction.failed && started_ && fallback_throttle_.due()) {
      log::warn("counters: deciding without the store, by on_store_failure");
    }
    if (transaction.blocked || transaction.failed) {
      // Only across slots can a part have been charged. The undo is in its queue before anyone hears of the refusal.
      give_back(transaction);
      for (auto& operation : transaction.operations) {
        if (std::exchange(operation.charged, false)) operation.decision.remaining += operation.amount;
      }
    }
    for (const auto& operation : transaction.operations) {
      if (!operation.charged || !is_renewed_here(operation) || transaction.at) continue;
      const std::lock_guard lock(mutex_);
      leases_[operation.decision.lease.serial] = {
          {Operation::Op::keep, operation.limit, operation.key, operation.amount, operation.decision},
          steady_clock().now()};
    }
    const std::lock_guard lock(transaction.hand_over);
    if (std::exchange(transaction.state, Transaction::State::answered) == Transaction::State::abandoned) {
      give_back(transaction);
      return;
    }
    if (transaction.done) transaction.done(transaction);
  }

  void redirect(std::shared_ptr<Transaction> transaction, const HostPort& server, bool moved) override {
    const auto node = node_for(server);
    if (moved && node) {
      const std::lock_guard lock(slots_mutex_);
      slots_[slot_of(current_operations(*transaction).front().key)] = node;
      out_of_date_ = true;
    }
    if (node && node->offer(transaction, !moved)) return;
    transaction->failed = true;
    finish(*transaction);
  }

  bool keeps_slots_apart() const override { return keeps_slots_apart_; }

  void split_by_slot(std::shared_ptr<Transaction> transaction) override {
    keeps_slots_apart_ = true;
    transaction->next_operation += transaction->operations_in_call;
    route(std::move(transaction));
  }

  void report_down(const Failure& failure) override {
    out_of_date_ = true;
    const std::lock_guard lock(mutex_);
    const bool is_new_cause = !last_failure_ || last_failure_->kind() != failure.kind();
    last_failure_ = failure;
    if (!started_ || !(throttle_.due() || is_new_cause)) return;
    announced_failure_ = true;
    log::error(concat("counters: ", failure.what(), "; until it is back, limits follow on_store_failure"));
  }

  void report_up(const Node& node) override {
    out_of_date_ = true;
    announce_recovery(node.server().text());
  }

  void announce_recovery(std::string_view what) {
    if (announced_failure_.exchange(false)) log::info(concat("counters: ", what, " answers again"));
  }

  std::shared_ptr<Node> node_for(const HostPort& server) {
    const std::lock_guard lock(mutex_);
    if (closing_) return nullptr;
    auto& node = nodes_[server.text()];
    if (!node) node = std::make_shared<Node>(server, config_, static_cast<Node::Owner&>(*this));
    return node;
  }

  std::vector<std::shared_ptr<Node>> all_nodes() {
    const std::lock_guard lock(mutex_);
    std::vector<std::shared_ptr<Node>> all;
    all.reserve(nodes_.size());
    for (const auto& [name, node] : nodes_) all.push_back(node);
    return all;
  }

  std::optional<Failure> discover() {
    try {
      std::vector<std::shared_ptr<Node>> slots(slots_.size());
      for (const auto& [first, last, server] : topology_.discover()) {
        const auto node = node_for(server);
        for (auto slot = first; slot <= std::min(last, slots.size() - 1); ++slot) slots[slot] = node;
      }
      for (const auto& node : all_nodes()) {
        if (node->is_up() || std::ranges::count(slots, node) > 0) continue;
        node->stop();
        const std::lock_guard lock(mutex_);
        nodes_.erase(node->server().text());
      }
      const std::lock_guard lock(slots_mutex_);
      std::ranges::swap_ranges(slots, slots_);
      return std::nullopt;
    } catch (const Failure& failure) {
      return failure;
    }
  }

  void keep_up(const std::stop_token& stop) {
    block_broken_pipe_signal();
    // On a thread apart, so that a sentinel that is silent costs no lease.
    const std::jthread renewer([this](const std::stop_token& ended) {
      while (pause(ended, std::min(upkeep_interval, config_.options.lease / 6))) renew_leases();
    });
    for (Time next; pause(stop, upkeep_interval);) {
      if (config_.kind == Config::Kind::single ||
          (steady_clock().now() < next && !out_of_date_.exchange(false) && is_up())) {
        continue;
      }
      const bool was_up = is_up();
      if (const auto failure = discover(); failure && throttle_.due()) log::warn(concat("counters: ", failure->what()));
      if (!was_up && is_up()) announce_recovery("the store");
      next = steady_clock().now() + discovery_interval;
    }
  }

  static bool pause(const std::stop_token& stop, Duration time) {
    std::mutex unshared;
    std::unique_lock lock(unshared);
    std::condition_variable_any().wait_for(lock, stop, time, [] { return false; });
    return !stop.stop_requested();
  }

  /// Under the lock, so that a lease's release is queued after its last renewal.
  void renew_leases() {
    const std::lock_guard lock(mutex_);
    const Time now = steady_clock().now();
    for (auto& [serial, held] : leases_) {
      if (now - held.second < config_.options.lease / 3) continue;
      held.second = now;
      auto renewal = std::make_shared<Transaction>();
      renewal->operations = {held.first};
      submit(std::move(renewal));
    }
  }

  Config config_;
  Topology topology_;
  mutable std::shared_mutex slots_mutex_;
  std::vector<std::shared_ptr<Node>> slots_{config_.kind == Config::Kind::cluster ? slot_count : 1};
  /// Also for one endpoint that turns out to enforce slots, as Redis Enterprise's does.
  std::atomic<bool> keeps_slots_apart_{config_.kind == Config::Kind::cluster};
  std::atomic<bool> out_of_date_{false};
  std::atomic<bool> announced_failure_{false};
  std::atomic<bool> closing_{false};
  std::atomic<bool> started_{false};
  log::Throttle throttle_;
  log::Throttle fallback_throttle_;

  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Node>> nodes_;
  /// By serial: the renewal, and when it was last made.
  std::map<std::uint64_t, std::pair<Operation, Time>> leases_;
  std::optional<Failure> last_failure_;
  std::jthread upkeep_;
};

}  // namespace
}  // namespace semel::counters::redis

semel::Result<std::shared_ptr<semel::CounterStore>> semel::connect_redis(std::string_view url,
                                                                         const RedisOptions& options) {
  auto config = counters::redis::Config::parse(url, options);
  const auto store = config ? std::make_shared<counters::redis::RedisStore>(std::move(*config)) : nullptr;
  const auto started = store ? store->start() : config.error();
  if (!started) return Error{"the counters' store cannot be used: " + started.error().message};
  return std::shared_ptr<CounterStore>(store);
}
