#include "counters/redis/node.hpp"

#include <csignal>
#include <unordered_map>

#include "base/text.hpp"

namespace semel::counters::redis {
namespace {

/// A script stops the whole server, so one call takes about a millisecond at most.
constexpr std::size_t max_call_operations = 256;
constexpr Duration revival_interval = std::chrono::milliseconds{100};
/// A server that has had nothing to answer for this long is checked, so that `is_up` is true of an idle one too.
constexpr Duration idle_check_interval = std::chrono::seconds{2};

bool is_redirection(std::string_view error) { return error.starts_with("MOVED ") || error.starts_with("ASK "); }

Failure failure_of(std::string_view error) {
  if (!is_redirection(error)) return failure_from_reply(error);
  return Failure("it is part of a cluster; use redis-cluster://", misconfiguration);
}

bool spans_slots(const ScriptCall& call) {
  const auto slot = slot_of(current_operations(*call.transactions.front()).front().key);
  return std::ranges::any_of(call.transactions, [&](const auto& transaction) {
    return std::ranges::any_of(current_operations(*transaction),
                               [&](const Operation& each) { return slot_of(each.key) != slot; });
  });
}

}  // namespace

void block_broken_pipe_signal() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

Node::Node(HostPort server, const Config& config, Owner& owner)
    : server_(std::move(server)), config_(config), owner_(owner), thread_([this] { run(); }) {}

bool Node::offer(std::shared_ptr<Transaction>& transaction, bool asking) {
  {
    const std::lock_guard lock(inbox_->mutex);
    if (!up_ || inbox_->stopping || inbox_->queue.size() >= max_queued) return false;
    inbox_->queue.push_back({std::move(transaction), asking, asking});
    if (!std::exchange(inbox_->asleep, false)) return true;
  }
  if (at_end_of_turn) {
    at_end_of_turn([inbox = inbox_] { inbox->arrived.notify_one(); });
  } else {
    inbox_->arrived.notify_one();
  }
  return true;
}

void Node::stop() {
  {
    const std::lock_guard lock(inbox_->mutex);
    inbox_->stopping = true;
  }
  inbox_->arrived.notify_one();
  if (thread_.joinable()) thread_.join();
}

void Node::run() {
  block_broken_pipe_signal();
  std::vector<Queued> batch;
  std::vector<Queued> again;
  while (true) {
    {
      std::unique_lock lock(inbox_->mutex);
      if (inbox_->queue.empty() && again.empty()) {
        if (inbox_->stopping) return;
        inbox_->asleep = true;
        inbox_->arrived.wait_for(lock, revival_interval);
        inbox_->asleep = false;
      }
      batch = std::exchange(again, {});
      std::ranges::move(inbox_->queue, std::back_inserter(batch));
      inbox_->queue.clear();
    }
    if (up_ && !batch.empty()) serve(batch, again);
    for (auto& left : batch) fail(std::move(left.transaction));
    if (batch.empty() && (!up_ || steady_clock().now() - heard_at_ >= idle_check_interval)) check();
  }
}

void Node::fail(std::shared_ptr<Transaction> transaction) {
  if (!transaction) return;
  transaction->failed = true;
  owner_.advance(std::move(transaction));
}

void Node::check() {
  try {
    if (!link_ || link_->is_closed()) link_.emplace(server_, config_, config_.login);
    // A server that is full, or has become a replica, still answers all but a write.
    const auto key = config_.options.prefix + "{up}";
    link_->send(std::array<std::string_view, 5>{"SET", key, "", "PX", "1000"});
    const auto reply = link_->receive();
    const bool is_elsewhere = config_.kind == Config::Kind::cluster && is_redirection(text_of(*reply));
    if (reply->type == REDIS_REPLY_ERROR && !is_elsewhere) throw failure_of(text_of(*reply));
    heard_at_ = steady_clock().now();
    if (!up_.exchange(true)) owner_.report_up(*this);
  } catch (const Failure& failure) {
    go_down(failure);
  }
}

void Node::go_down(const Failure& failure) {
  link_.reset();
  const bool is_news = up_ || (failure.kind() == misconfiguration && cause_ != failure.what());
  cause_ = failure.what();
  // In this order, whoever finds the node down can also learn why.
  if (is_news) owner_.report_down(failure_at(server_, failure));
  up_ = false;
}

void Node::serve(std::vector<Queued>& batch, std::vector<Queued>& again) {
  std::vector<std::pair<ScriptCall, bool>> calls;
  std::unordered_map<std::size_t, std::size_t> open_calls;
  const Time now = steady_clock().now();
  for (auto& [transaction, asking, alone] : batch) {
    if (now > transaction->deadline) continue;
    const auto slot = owner_.keeps_slots_apart() ? slot_of(current_operations(*transaction).front().key) : 0;
    auto& index = open_calls.try_emplace(slot, calls.size()).first->second;
    if (index < calls.size() && (alone || calls[index].first.operations >= max_call_operations ||
                                 calls[index].first.transactions.front()->at != transaction->at)) {
      index = calls.size();
    }
    if (index == calls.size()) calls.emplace_back(ScriptCall{}, asking);
    auto& call = calls[index].first;
    call.operations += transaction->operations_in_call;
    call.transactions.push_back(std::move(transaction));
    if (alone) open_calls.erase(slot);
  }

  try {
    if (!link_ || link_->is_closed()) link_.emplace(server_, config_, config_.login);
    for (const auto& [call, asking] : calls) {
      if (asking) link_->send(std::array<std::string_view, 1>{"ASKING"});
      call.send(*link_, std::exchange(knows_script_, true), config_.options.lease);
    }
    for (auto& [call, asking] : calls) {
      if (asking) link_->receive();
      handle(call, *link_->receive(), asking, again);
    }
    if (!calls.empty()) heard_at_ = now;
  } catch (const Failure& failure) {
    // A call that got no answer may have run, so it is never sent again.
    go_down(failure);
    for (auto& [call, asking] : calls) {
      for (auto& transaction : call.transactions) fail(std::move(transaction));
    }
  }
}

void Node::handle(ScriptCall& call, const redisReply& reply, bool asking, std::vector<Queued>& again) {
  auto words = text_of(reply);
  if (reply.type != REDIS_REPLY_ERROR) {
    call.read(words);
    for (auto& transaction : call.transactions) owner_.advance(std::move(transaction));
    return;
  }
  const auto code = cut(words, ' ');
  if (code == "NOSCRIPT" || code == "TRYAGAIN") {
    knows_script_ = knows_script_ && code != "NOSCRIPT";
    // TRYAGAIN: a slot is on the move, and the call's keys are on both sides.
    if (code == "TRYAGAIN" && call.transactions.size() == 1) std::this_thread::sleep_for(std::chrono::milliseconds{1});
    for (auto& transaction : call.transactions) {
      again.push_back({std::move(transaction), asking, asking || code == "TRYAGAIN"});
    }
    return;
  }
  if (code == "CROSSSLOT" && spans_slots(call)) {
    for (auto& transaction : call.transactions) owner_.split_by_slot(std::move(transaction));
    return;
  }
  if (!is_redirection(text_of(reply)) || config_.kind != Config::Kind::cluster) throw failure_of(text_of(reply));
  cut(words, ' ');
  const auto colon = std::min(words.rfind(':'), words.size());
  const auto port = to_integer(words.substr(std::min(colon + 1, words.size())));
  const HostPort target{colon == 0 ? server_.host : std::string(words.substr(0, colon)),
                        static_cast<std::uint16_t>(port.value_or(0))};
  for (auto& transaction : call.transactions) owner_.redirect(std::move(transaction), target, code == "MOVED");
}

}  // namespace semel::counters::redis
