#include "counters/redis/node.hpp"

#include <csignal>
#include <unordered_map>

#include "base/text.hpp"

namespace semel::counters::redis {
namespace {

/// A script stops the whole server, so one call takes about a millisecond at most.
constexpr std::size_t max_call_demands = 256;
constexpr Duration revival_interval = std::chrono::milliseconds{100};

}  // namespace

void block_broken_pipe_signal() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

Node::Node(HostPort server, const Place& place, Owner& owner)
    : server_(std::move(server)), place_(place), owner_(owner), thread_([this] { run(); }) {}

bool Node::offer(std::shared_ptr<Inquiry>& inquiry, bool asking) {
  {
    const std::lock_guard lock(inbox_->mutex);
    if (!up_ || inbox_->stopping || inbox_->queue.size() >= max_queued) return false;
    inbox_->queue.push_back({std::move(inquiry), asking, asking});
    if (!std::exchange(inbox_->asleep, false)) return true;
  }
  at_end_of_turn ? at_end_of_turn([inbox = inbox_] { inbox->arrived.notify_one(); }) : inbox_->arrived.notify_one();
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
    for (auto& left : batch) fail(std::move(left.inquiry));
    if (!up_ && batch.empty()) revive();
  }
}

void Node::fail(std::shared_ptr<Inquiry> inquiry) {
  if (!inquiry) return;
  inquiry->failed = true;
  owner_.advance(std::move(inquiry));
}

void Node::revive() {
  try {
    link_.emplace(server_, place_, place_.login);
    // A server that is full, or has become a replica, still answers all but a write.
    const auto key = place_.options.prefix + "{up}";
    link_->send(std::array<std::string_view, 5>{"SET", key, "", "PX", "1000"});
    const auto reply = link_->receive();
    if (reply->type == REDIS_REPLY_ERROR && !text_of(*reply).starts_with("MOVED") &&
        !text_of(*reply).starts_with("ASK"))
      return;
    up_ = true;
    owner_.report(*this, {});
  } catch (const LinkFailure&) {
    link_.reset();
  }
}

void Node::serve(std::vector<Queued>& batch, std::vector<Queued>& again) {
  std::vector<std::pair<ScriptCall, bool>> calls;
  std::unordered_map<std::size_t, std::size_t> open_calls;
  const Time now = steady_clock().now();
  for (auto& [inquiry, asking, alone] : batch) {
    if (now > inquiry->deadline) continue;
    const auto slot = place_.kind == Place::Kind::cluster ? slot_of(current_demands(*inquiry).front().key) : 0;
    auto& index = open_calls.try_emplace(slot, calls.size()).first->second;
    if (index < calls.size() && (alone || calls[index].first.demands >= max_call_demands ||
                                 calls[index].first.inquiries.front()->at != inquiry->at)) {
      index = calls.size();
    }
    if (index == calls.size()) calls.emplace_back(ScriptCall{}, asking);
    auto& call = calls[index].first;
    call.demands += inquiry->demands_in_call;
    call.inquiries.push_back(std::move(inquiry));
    if (alone) open_calls.erase(slot);
  }

  try {
    if (!link_ || link_->is_closed()) link_.emplace(server_, place_, place_.login);
    for (const auto& [call, asking] : calls) {
      if (asking) link_->send(std::array<std::string_view, 1>{"ASKING"});
      call.send(*link_, std::exchange(knows_script_, true), place_.options.lease);
    }
    for (auto& [call, asking] : calls) {
      if (asking) link_->receive();
      handle(call, *link_->receive(), asking, again);
    }
  } catch (const LinkFailure& failure) {
    // A call that got no answer may have run, so it is never sent again.
    link_.reset();
    up_ = false;
    owner_.report(*this, failure.what());
    for (auto& [call, asking] : calls) {
      for (auto& inquiry : call.inquiries) fail(std::move(inquiry));
    }
  }
}

void Node::handle(ScriptCall& call, const redisReply& reply, bool asking, std::vector<Queued>& again) {
  auto words = text_of(reply);
  if (reply.type != REDIS_REPLY_ERROR) {
    call.read(words);
    for (auto& inquiry : call.inquiries) owner_.advance(std::move(inquiry));
    return;
  }
  const auto code = cut(words, ' ');
  if (code == "NOSCRIPT" || code == "TRYAGAIN") {
    knows_script_ = knows_script_ && code != "NOSCRIPT";
    // TRYAGAIN: a slot is on the move, and the call's keys are on both sides.
    if (code == "TRYAGAIN" && call.inquiries.size() == 1) std::this_thread::sleep_for(std::chrono::milliseconds{1});
    for (auto& inquiry : call.inquiries) again.push_back({std::move(inquiry), asking, asking || code == "TRYAGAIN"});
    return;
  }
  if ((code != "MOVED" && code != "ASK") || place_.kind != Place::Kind::cluster) {
    throw LinkFailure(code == "MOVED" || code == "CROSSSLOT" ? "it is part of a cluster; use redis-cluster://"
                                                             : printable(text_of(reply)));
  }
  cut(words, ' ');
  const auto colon = std::min(words.rfind(':'), words.size());
  const auto port = to_integer(words.substr(std::min(colon + 1, words.size())));
  const HostPort target{colon == 0 ? server_.host : std::string(words.substr(0, colon)),
                        static_cast<std::uint16_t>(port.value_or(0))};
  for (auto& inquiry : call.inquiries) owner_.redirect(std::move(inquiry), target, code == "MOVED");
}

}  // namespace semel::counters::redis
