#include "simulation/auditor.hpp"

#include <algorithm>
#include <map>
#include <span>

namespace semel::simulation {
namespace {

using Kind = Operation::Kind;
using Tries = std::vector<const Try*>;
using Executions = std::vector<const Execution*>;

bool is_success(int status) { return status / 100 == 2; }
/// The application's refusals change nothing.
bool has_effect(int status) { return status / 100 != 4; }
bool is_answered(const Try& each) { return each.answered_at != never; }
bool is_applications_reply(const Try& each) { return is_answered(each) && each.code.empty(); }

class Auditor {
 public:
  explicit Auditor(const History& history)
      : history_(history), tries_(history.operations.size()), executions_(history.operations.size()) {
    for (const auto& each : history.tries) tries_.at(each.operation).push_back(&each);
    for (const auto& each : history.executions) executions_.at(each.operation).push_back(&each);
  }

  std::vector<Violation> run() {
    for (operation_ = 0; operation_ < history_.operations.size(); ++operation_) check_operation();
    check_limits();
    return violations_;
  }

 private:
  void require(bool holds, const char* promise) {
    if (!holds) violations_.push_back({promise, operation_});
  }

  bool had_fault(Instant from, Instant to) const {
    // A lease that was not renewed during a fault lapses after it.
    const Instant after_effects = history_.promises.lease * 2;
    return std::ranges::any_of(history_.faults, [&](const Fault& fault) {
      return fault.began_at <= to && fault.ended_at + after_effects >= from;
    });
  }

  void check_operation() {
    const auto& operation = history_.operations[operation_];
    const auto& tries = tries_[operation_];
    const auto& executions = executions_[operation_];
    require(operation.is_concluded, "progress");
    require(std::ranges::all_of(executions, &Execution::was_intact), "intact-requests");
    switch (operation.kind) {
      case Kind::guarded:
        check_replies(tries, executions);
        check_guarded(tries, executions);
        break;
      case Kind::repeatable:
        check_replies(tries, executions);
        check_repeatable(tries, executions);
        break;
      case Kind::limited: check_replies(tries, executions); break;
      case Kind::webhook: check_webhook(tries, executions); break;
      case Kind::message: check_message(operation, executions); break;
      case Kind::forged_webhook: require(executions.empty(), "no-forged-webhook"); break;
      case Kind::rolled_back_message: require(executions.empty(), "no-message-without-commit"); break;
    }
  }

  void check_replies(const Tries& tries, const Executions& executions) {
    for (const auto* each : tries) {
      const bool has_run = std::ranges::any_of(
          executions, [&](const Execution* execution) { return &history_.tries.at(execution->try_index) == each; });
      if (each->is_denied || each->is_replayed) require(!has_run, "true-denials");
      if (!is_applications_reply(*each)) continue;
      const auto* execution =
          each->execution < history_.executions.size() ? &history_.executions[each->execution] : nullptr;
      require(execution != nullptr && execution->status == each->status && execution->body_hash == each->body_hash,
              "intact-replies");
      require(execution == nullptr || execution->operation == operation_, "own-replies");
    }
  }

  /// Once a client has had a reply that `is_final`, each retry gets that one, unless it is told to try again.
  void check_replays(const Tries& tries, bool (*is_final)(int)) {
    for (const auto* first : tries) {
      if (!is_applications_reply(*first) || !is_final(first->status)) continue;
      if (first->execution >= history_.executions.size()) continue;
      if (history_.executions[first->execution].body_bytes > history_.promises.max_reply_bytes) continue;
      for (const auto* retry : tries) {
        if (retry->sent_at < first->answered_at || !is_answered(*retry) || retry->status == 503) {
          continue;
        }
        if (retry->code == "IDEMPOTENT_REPLY_NOT_KEPT" && had_full_ledger_) continue;
        require(retry->is_replayed && retry->execution == first->execution, "first-reply");
      }
    }
  }

  void check_guarded(const Tries& tries, const Executions& executions) {
    const auto effects = std::ranges::count_if(executions, has_effect, &Execution::status);
    require(effects <= 1, "at-most-once");
    check_replays(tries, has_effect);
    for (const auto* each : tries) {
      if (each->code != "IDEMPOTENT_OUTCOME_UNKNOWN") continue;
      const bool has_cause = std::ranges::any_of(executions, &Execution::misbehaved) ||
                             had_fault(tries.front()->sent_at, each->answered_at);
      require(has_cause, "unknown-only-with-cause");
    }
  }

  void check_repeatable(const Tries& tries, const Executions& executions) {
    check_replays(tries, is_success);
    for (std::size_t i = 1; i < executions.size(); ++i) {
      const auto& earlier = *executions[i - 1];
      const auto& later = *executions[i];
      if (earlier.ended_at <= later.began_at || earlier.misbehaved) continue;
      require(had_fault(tries.front()->sent_at, later.began_at), "one-attempt-at-a-time");
    }
  }

  static bool was_accepted(const Executions& executions) {
    return std::ranges::any_of(executions, is_success, &Execution::status);
  }

  void check_webhook(const Tries& tries, const Executions& executions) {
    const auto is_acknowledged = [](const Try* each) { return is_answered(*each) && each->status == 200; };
    const auto is_taken_as_new = [&](const Try* each) { return is_acknowledged(each) && !each->is_replayed; };
    if (std::ranges::any_of(tries, is_acknowledged)) require(was_accepted(executions), "durable-webhooks");
    require(std::ranges::count_if(tries, is_taken_as_new) <= 1, "webhook-accepted-once");
  }

  /// Operations are numbered in the order of their commits.
  void check_message(const Operation& message, const Executions& executions) {
    const auto accepted = std::ranges::find_if(executions, is_success, &Execution::status);
    require(accepted != executions.end(), "at-least-once");
    if (accepted == executions.end() || message.ordering_key == 0) return;
    auto& previous = latest_accepted_[message.ordering_key];
    require(previous == nullptr || previous < *accepted, "order-by-key");
    previous = *accepted;
  }

  void check_limits() {
    std::map<std::size_t, Tries> by_server;
    for (const auto& each : history_.tries) {
      if (history_.operations[each.operation].kind == Kind::limited) by_server[each.server].push_back(&each);
    }
    for (const auto& [server, tries] : by_server) {
      for (std::size_t i = 0; i < tries.size(); ++i) {
        operation_ = tries[i]->operation;
        if (is_applications_reply(*tries[i])) check_admission(std::span(tries).subspan(i));
        if (tries[i]->code == "RATE_LIMITED") check_refusal(*tries[i], tries);
      }
    }
  }

  /// A request was decided at some time between its sending and its answer. `later` begins with an admitted one.
  void check_admission(std::span<const Try* const> later) {
    const auto& first = *later.front();
    const Instant window_end = first.sent_at + history_.promises.limit_window;
    std::size_t admitted = 0;
    for (const auto* each : later) {
      if (each->sent_at >= window_end) break;
      if (each->process == first.process && is_applications_reply(*each) && each->answered_at < window_end) ++admitted;
    }
    require(first.process == 0 || admitted <= history_.promises.limit_quota, "no-more-than-the-limit");
  }

  void check_refusal(const Try& refused, const Tries& tries) {
    const auto may_count = [&](const Try* each) {
      return each->code != "RATE_LIMITED" && each->sent_at <= refused.answered_at &&
             each->answered_at > refused.sent_at - history_.promises.limit_window;
    };
    const auto counted = static_cast<std::size_t>(std::ranges::count_if(tries, may_count));
    require(counted >= history_.promises.limit_quota, "refusals-charge-nothing");
  }

  const History& history_;
  const bool had_full_ledger_ = std::ranges::count(history_.faults, "full-ledger", &Fault::kind) > 0;
  /// These two are by operation, in the order of time.
  std::vector<Tries> tries_;
  std::vector<Executions> executions_;
  std::map<std::uint64_t, const Execution*> latest_accepted_;
  std::size_t operation_ = 0;
  std::vector<Violation> violations_;
};

}  // namespace

std::vector<Violation> audit(const History& history) { return Auditor(history).run(); }

}  // namespace semel::simulation
