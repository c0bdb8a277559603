#pragma once

#include <condition_variable>
#include <thread>

#include "counters/redis/script.hpp"

namespace semel::counters::redis {

/// One server and the thread that talks to it. Whatever arrives during one round trip goes in the next.
class Node {
 public:
  static constexpr std::size_t max_queued = 65'536;

  /// Called on the node's thread, with no lock held.
  class Owner {
   public:
    virtual ~Owner() = default;
    /// The transaction's current operations have their decisions, or it has failed.
    virtual void advance(std::shared_ptr<Transaction> transaction) = 0;
    /// A cluster has sent it elsewhere: for good if `moved`.
    virtual void redirect(std::shared_ptr<Transaction> transaction, const HostPort& server, bool moved) = 0;
    /// Whether a call may have keys of only one slot.
    virtual bool keeps_slots_apart() const = 0;
    /// The server has refused a call for having keys of several slots, and has run none of it.
    virtual void split_by_slot(std::shared_ptr<Transaction> transaction) = 0;
    /// The node has gone down, or is still down for another cause.
    virtual void report_down(const Failure& failure) = 0;
    virtual void report_up(const Node& node) = 0;
  };

  Node(HostPort server, const Config& config, Owner& owner);

  const HostPort& server() const { return server_; }
  bool is_up() const { return up_; }

  /// Leaves the transaction with the caller if the server is down or too far behind.
  bool offer(std::shared_ptr<Transaction>& transaction, bool asking = false);
  /// Takes no more, and waits until all that is queued has been dealt with.
  void stop();

 private:
  struct Queued {
    std::shared_ptr<Transaction> transaction;
    bool asking = false;
    /// It goes in a call of its own.
    bool alone = false;
  };
  /// Outlives the node in a wake-up that was put off.
  struct Inbox {
    std::mutex mutex;
    std::condition_variable arrived;
    std::vector<Queued> queue;
    bool asleep = false;
    bool stopping = false;
  };

  void run();
  void serve(std::vector<Queued>& batch, std::vector<Queued>& again);
  void handle(ScriptCall& call, const redisReply& reply, bool asking, std::vector<Queued>& again);
  void fail(std::shared_ptr<Transaction> transaction);
  void check();
  void go_down(const Failure& failure);

  HostPort server_;
  const Config& config_;
  Owner& owner_;
  std::optional<Link> link_;
  bool knows_script_ = false;
  /// Why it is down.
  std::string cause_;
  Time heard_at_ = steady_clock().now();
  std::atomic<bool> up_{true};
  std::shared_ptr<Inbox> inbox_ = std::make_shared<Inbox>();
  std::jthread thread_;
};

/// A write to a closed TLS connection would otherwise end a program that has not ignored the signal.
void block_broken_pipe_signal();

}  // namespace semel::counters::redis
