#include "simulation/network.hpp"

#include <utility>

namespace semel::simulation {
namespace {

std::error_code system_error(int number) { return {number, std::system_category()}; }

}  // namespace

struct Network::Segment {
  enum class Kind : std::uint8_t { opening, welcome, data, end, reset };

  Kind kind = Kind::data;
  std::string bytes;
};

struct Network::End {
  int number = 0;
  std::shared_ptr<Host> host;
  /// The two ends of a connection hold each other, until both are closed.
  std::shared_ptr<End> peer;
  std::pair<Address, std::uint16_t> destination;
  Notify notify;

  /// What it has sent and has not arrived yet.
  std::deque<Segment> on_the_way;
  Time last_arrival;
  /// Of what it has sent, the bytes that the peer has not read.
  std::size_t unread_bytes = 0;
  bool waits_for_window = false;

  std::string inbox;
  bool is_connected = false;
  bool has_input_ended = false;
  bool has_output_ended = false;
  bool was_reset = false;
  /// The kernel reports it once.
  std::error_code pending_error;
  bool is_closed = false;

  void tell_watcher() const {
    if (notify) notify();
  }
};

class Network::Socket final : public io::Socket {
 public:
  Socket(Network& network, std::shared_ptr<End> end, Notify notify) : network_(network), end_(std::move(end)) {
    end_->notify = std::move(notify);
  }
  ~Socket() override { network_.close(end_, resets_); }
  Socket(const Socket&) = delete;
  Socket& operator=(const Socket&) = delete;

  std::error_code establish() override {
    if (end_->is_connected) return {};
    return end_->was_reset || end_->is_closed ? system_error(ECONNREFUSED) : io::would_block();
  }

  bool may_read() const override { return !end_->inbox.empty() || end_->has_input_ended || end_->is_closed; }
  bool is_quiet() override { return !may_read(); }

  io::Transfer read(std::span<char> into) override {
    if (end_->is_closed) return {0, system_error(EBADF)};
    if (!may_read()) return {0, io::would_block()};
    if (end_->inbox.empty()) return {0, std::exchange(end_->pending_error, {})};
    const auto count = end_->inbox.copy(into.data(), into.size());
    end_->inbox.erase(0, count);
    auto& peer = *end_->peer;
    peer.unread_bytes -= count;
    if (std::exchange(peer.waits_for_window, false)) peer.tell_watcher();
    return {count};
  }

  io::Transfer write(std::string_view first, std::string_view second) override {
    if (end_->pending_error) return {0, std::exchange(end_->pending_error, {})};
    if (end_->was_reset || end_->is_closed) return {0, system_error(EPIPE)};
    const auto room = network_.options_.window_bytes - end_->unread_bytes;
    std::string bytes(first.substr(0, room));
    bytes += second.substr(0, room - bytes.size());
    const auto count = bytes.size();
    end_->waits_for_window = count < first.size() + second.size();
    if (count == 0) return {0, io::would_block()};
    end_->unread_bytes += count;

    auto& random = network_.scheduler_.random;
    if (count > 1 && random.one_in(network_.options_.split_one_in)) {
      const auto cut_at = 1 + random.below(count - 1);
      network_.transmit(end_, {.bytes = bytes.substr(0, cut_at)});
      bytes.erase(0, cut_at);
    }
    network_.transmit(end_, {.bytes = std::move(bytes)});
    return {count};
  }

  void expect_end() override {}
  void end_output() override {
    if (!end_->is_closed && !std::exchange(end_->has_output_ended, true)) network_.transmit(end_, {Segment::Kind::end});
  }
  void reset_on_close() override { resets_ = true; }

 private:
  Network& network_;
  std::shared_ptr<End> end_;
  bool resets_ = false;
};

class Network::ListeningSocket final : public io::ListeningSocket {
 public:
  ListeningSocket(Network& network, std::shared_ptr<Host> host, std::uint16_t port, Notify notify)
      : network_(network), host_(std::move(host)), port_(port), notify_(std::move(notify)) {
    network.listeners_[{host_->address.bytes, port}] = this;
  }
  ~ListeningSocket() override {
    network_.listeners_.erase({host_->address.bytes, port_});
    for (const auto& end : backlog_) network_.close(end, true);
  }
  ListeningSocket(const ListeningSocket&) = delete;
  ListeningSocket& operator=(const ListeningSocket&) = delete;

  HostPort address() const override { return {host_->address.text(), port_}; }

  std::error_code accept(io::Accepted& accepted) override {
    if (backlog_.empty() || !host_->is_up) return io::would_block();
    accepted = {backlog_.front()->number, backlog_.front()->peer->host->address};
    backlog_.pop_front();
    return {};
  }

  const std::shared_ptr<Host>& host() const { return host_; }
  void add(std::shared_ptr<End> end) {
    backlog_.push_back(std::move(end));
    notify_();
  }

 private:
  Network& network_;
  std::shared_ptr<Host> host_;
  std::uint16_t port_;
  Notify notify_;
  std::deque<std::shared_ptr<End>> backlog_;
};

Result<std::unique_ptr<io::ListeningSocket>> Network::listen(const std::shared_ptr<Host>& host, std::uint16_t port,
                                                             Notify notify) {
  if (listeners_.contains({host->address.bytes, port})) return Error{"the address is in use"};
  return std::unique_ptr<io::ListeningSocket>(std::make_unique<ListeningSocket>(*this, host, port, std::move(notify)));
}

std::unique_ptr<io::Socket> Network::adopt(Host& host, const io::Accepted& accepted, Notify notify) {
  const auto found = host.ends.find(accepted.descriptor);
  // The host may have gone down since.
  auto end = found != host.ends.end() ? found->second : std::make_shared<End>(End{.is_closed = true});
  return std::make_unique<Socket>(*this, std::move(end), std::move(notify));
}

std::unique_ptr<io::Socket> Network::connect(const std::shared_ptr<Host>& host, const Address& address,
                                             std::uint16_t port, Notify notify) {
  auto end = host->is_up ? open_end(host) : std::make_shared<End>(End{.is_closed = true});
  end->destination = {address, port};
  if (host->is_up) transmit(end, {Segment::Kind::opening});
  return std::make_unique<Socket>(*this, std::move(end), std::move(notify));
}

std::shared_ptr<Network::End> Network::open_end(const std::shared_ptr<Host>& host) {
  auto end = std::make_shared<End>(End{.number = ++ends_made_, .host = host});
  host->ends[end->number] = end;
  return end;
}

void Network::transmit(const std::shared_ptr<End>& from, Segment segment) {
  const Duration delay = scheduler_.random.between(options_.longest_delay / 4, options_.longest_delay);
  from->last_arrival = std::max(from->last_arrival, scheduler_.now() + delay);
  from->on_the_way.push_back(std::move(segment));
  scheduler_.at(from->last_arrival, [this, from] { deliver(from); });
}

// Whichever event comes takes the oldest segment, so they stay in order however long each is held up.
void Network::deliver(const std::shared_ptr<End>& from) {
  const auto to = from->peer;
  const Time passable_at = std::max(from->host->cut_off_until, to ? to->host->cut_off_until : Time{});
  if (passable_at > scheduler_.now()) {
    scheduler_.at(passable_at, [this, from] { deliver(from); });
    return;
  }
  if (from->on_the_way.empty()) return;
  auto segment = std::move(from->on_the_way.front());
  from->on_the_way.pop_front();
  if (segment.kind == Segment::Kind::opening) {
    answer_opening(from);
  } else if (to) {
    receive(to, segment);
  }
}

void Network::answer_opening(const std::shared_ptr<End>& from) {
  if (from->is_closed) return;
  const auto found = listeners_.find({from->destination.first.bytes, from->destination.second});
  if (found == listeners_.end() || !found->second->host()->is_up) {
    receive(from, {Segment::Kind::reset});
    return;
  }
  auto end = open_end(found->second->host());
  end->is_connected = true;
  end->peer = from;
  from->peer = end;
  transmit(end, {Segment::Kind::welcome});
  found->second->add(end);
}

void Network::receive(const std::shared_ptr<End>& end, const Segment& segment) {
  using Kind = Segment::Kind;
  if (end->is_closed || end->was_reset) {
    if (segment.kind == Kind::data) transmit(end, {Kind::reset});
    return;
  }
  end->is_connected = end->is_connected || segment.kind == Kind::welcome;
  end->inbox += segment.bytes;
  if (segment.kind == Kind::reset) {
    end->was_reset = true;
    end->pending_error = system_error(end->has_input_ended ? EPIPE : ECONNRESET);
  }
  end->has_input_ended = end->has_input_ended || segment.kind == Kind::end || segment.kind == Kind::reset;
  end->tell_watcher();
}

void Network::close(const std::shared_ptr<End>& end, bool resets) {
  end->notify = nullptr;
  if (std::exchange(end->is_closed, true)) return;
  end->host->ends.erase(end->number);
  if (!end->peer) return;
  if (end->peer->is_closed) {
    std::exchange(end->peer, nullptr)->peer.reset();
  } else if (resets || !end->inbox.empty()) {
    // What has not left yet is dropped.
    if (scheduler_.random.one_in(2)) end->on_the_way.clear();
    transmit(end, {Segment::Kind::reset});
  } else if (!end->has_output_ended) {
    transmit(end, {Segment::Kind::end});
  }
}

void Network::take_down(Host& host, bool loses_power) {
  host.is_up = false;
  while (!host.ends.empty()) {
    const auto end = host.ends.begin()->second;
    close(end, false);
    if (loses_power) end->on_the_way.clear();
  }
}

void Network::reset_one(Host& host) {
  if (host.ends.empty()) return;
  const auto index = static_cast<std::ptrdiff_t>(scheduler_.random.below(host.ends.size()));
  const auto end = std::next(host.ends.begin(), index)->second;
  if (!end->peer) return;
  for (const auto& each : {end, end->peer}) {
    each->on_the_way.clear();
    transmit(each, {Segment::Kind::reset});
  }
}

}  // namespace semel::simulation
