#pragma once

#include <deque>
#include <map>
#include <memory>

#include "io/reactor.hpp"
#include "simulation/scheduler.hpp"

namespace semel::simulation {

/// TCP between simulated hosts: bytes arrive in order, late and in any pieces, until a close or a reset.
class Network {
 public:
  struct Options {
    Duration longest_delay{};
    /// How much can be on its way or unread before a write blocks.
    std::size_t window_bytes = 0;
    /// One write in so many arrives in two pieces.
    std::size_t split_one_in = 0;
  };

  struct End;

  /// One process's place in the network.
  struct Host {
    Address address;
    bool is_up = true;
    /// Until then, nothing reaches it or leaves it.
    Time cut_off_until;
    /// Its open connections, by number.
    std::map<int, std::shared_ptr<End>> ends;
  };

  /// Tells a watcher, and has its loop take a turn.
  using Notify = std::function<void()>;

  Network(Scheduler& scheduler, const Options& options) : scheduler_(scheduler), options_(options) {}

  Result<std::unique_ptr<io::ListeningSocket>> listen(const std::shared_ptr<Host>& host, std::uint16_t port,
                                                      Notify notify);
  std::unique_ptr<io::Socket> adopt(Host& host, const io::Accepted& accepted, Notify notify);
  std::unique_ptr<io::Socket> connect(const std::shared_ptr<Host>& host, const Address& address, std::uint16_t port,
                                      Notify notify);

  /// Closes all that the host has open. After a loss of power, its peers hear of that only when they next send.
  void take_down(Host& host, bool loses_power);
  /// Resets one of the host's connections at both ends, as a firewall that has forgotten it does.
  void reset_one(Host& host);

 private:
  class Socket;
  class ListeningSocket;
  struct Segment;

  std::shared_ptr<End> open_end(const std::shared_ptr<Host>& host);
  void transmit(const std::shared_ptr<End>& from, Segment segment);
  void deliver(const std::shared_ptr<End>& from);
  void answer_opening(const std::shared_ptr<End>& from);
  void receive(const std::shared_ptr<End>& end, const Segment& segment);
  void close(const std::shared_ptr<End>& end, bool resets);

  Scheduler& scheduler_;
  Options options_;
  int ends_made_ = 0;
  std::map<std::pair<decltype(Address::bytes), std::uint16_t>, ListeningSocket*> listeners_;
};

}  // namespace semel::simulation
