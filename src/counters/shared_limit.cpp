#include "counters/shared_limit.hpp"

#include <mutex>

#include "base/await_answer.hpp"
#include "base/digest.hpp"
#include "base/text.hpp"

namespace semel {

void CounterStore::give_back(const counters::Transaction& transaction) {
  for (const auto& operation : transaction.operations) {
    if (!operation.charged) continue;
    auto undo = std::make_shared<counters::Transaction>();
    undo->operations = {
        {counters::Operation::Op::undo, operation.limit, operation.key, operation.amount, operation.decision}};
    undo->at = transaction.at;
    submit(std::move(undo));
  }
}

namespace counters {
namespace {

constexpr Duration longest_memory = std::chrono::milliseconds{100};
constexpr std::array<std::string_view, 4> algorithm_marks{":s:{", ":f:{", ":g:{", ":c:{"};

}  // namespace

SharedLimit::SharedLimit(const Limit& limit, const LimiterOptions& options)
    : store_(options.store),
      key_start_(
          concat(store_->key_prefix(), options.name, algorithm_marks.at(static_cast<std::size_t>(limit.algorithm)))),
      on_failure_(options.on_store_failure),
      limit_(limit) {
  if (options.name.empty() || options.name.find_first_of("{}") != std::string::npos) {
    throw std::invalid_argument("semel: a limiter on a store needs a name, with no braces in it");
  }
}

void SharedLimit::set(const Limit& limit, OnStoreFailure on_failure) {
  const std::lock_guard lock(lock_);
  limit_ = limit;
  on_failure_ = on_failure;
  refusals_ = {};
}

Operation SharedLimit::operation(Operation::Op op, std::string_view key, std::int64_t amount) const {
  // A digest keeps credentials out of the store and every key short. In braces, it puts one caller's limits in one
  // slot.
  Operation operation{
      .op = op, .key = concat(key_start_, to_base64(bytes_of(sha256({key})).substr(0, 15)), "}"), .amount = amount};
  const std::lock_guard lock(lock_);
  operation.limit = limit_;
  return operation;
}

void SharedLimit::ask(Operation operation, std::optional<Time> at, std::function<void(Transaction&)> done) const {
  auto transaction = std::make_shared<Transaction>();
  transaction->operations.push_back(std::move(operation));
  transaction->at = at;
  if (done) {
    ++unanswered_;
    transaction->done = [this, then = std::move(done)](Transaction& answered) {
      then(answered);
      --unanswered_;
    };
  }
  store_->submit(std::move(transaction));
}

void SharedLimit::await_answers() const {
  while (unanswered_ > 0) std::this_thread::sleep_for(std::chrono::microseconds{200});
}

std::optional<Decision> SharedLimit::await(Operation operation, std::optional<Time> at) const {
  return await_answer<std::optional<Decision>>([&](const auto& answer) {
    ask(std::move(operation), at, [answer](const Transaction& transaction) {
      answer(transaction.failed ? std::nullopt : std::optional(transaction.operations.front().decision));
    });
  });
}

Decision SharedLimit::decide_blindly(Time now) const {
  if (on_failure_ == OnStoreFailure::deny) {
    return {.verdict = Verdict::unavailable, .without_store = true, .at = now, .retry_after = std::chrono::seconds{1}};
  }
  const std::lock_guard lock(lock_);
  return {.without_store = true, .remaining = limit_.capacity(), .at = now};
}

std::optional<Decision> SharedLimit::recall(Tag tag, std::int64_t cost, Time now) const {
  const std::lock_guard lock(lock_);
  const auto& refusal = refusals_[tag % refusals_.size()];
  const auto age = now - refusal.asked_at;
  // A greater cost would be refused too, but with another time to come back.
  if (refusal.tag != tag || refusal.cost != cost || age >= std::min(longest_memory, refusal.decision.reset_after)) {
    return std::nullopt;
  }
  auto decision = refusal.decision;
  decision.at += age;
  decision.reset_after -= age;
  return decision;
}

void SharedLimit::remember(Tag tag, const Operation& operation, Time now) {
  if (operation.decision.verdict != Verdict::refused || operation.limit.algorithm == Algorithm::concurrent) return;
  const std::lock_guard lock(lock_);
  refusals_[tag % refusals_.size()] = {tag, operation.amount, now, operation.decision};
}

}  // namespace counters
}  // namespace semel
