#include "io/system/tcp.hpp"

#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/syscall.h>

#include <cstring>

#include "base/assert.hpp"
#include "base/text.hpp"

namespace semel::io {
namespace {

/// Where the four bytes of an IPv4 address are in an Address.
constexpr std::size_t v4_offset = 12;
constexpr int pipe_bytes = 256 << 10;

union SocketAddress {
  sockaddr any;
  sockaddr_in v4;
  sockaddr_in6 v6;
};

SocketAddress socket_address(const Address& address, std::uint16_t port) {
  SocketAddress made{.v6 = {}};
  if (address.is_v4()) {
    made.v4 = {.sin_family = AF_INET, .sin_port = htons(port)};
    std::memcpy(&made.v4.sin_addr, &address.bytes[v4_offset], sizeof made.v4.sin_addr);
  } else {
    made.v6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)};
    std::memcpy(&made.v6.sin6_addr, address.bytes.data(), address.bytes.size());
  }
  return made;
}

void turn_on(int descriptor, int level, int option) {
  const int on = 1;
  setsockopt(descriptor, level, option, &on, sizeof on);
}

/// Sockets that a listening one accepts inherit its options.
Descriptor open_socket(int family) {
  Descriptor opened(socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (opened) turn_on(opened.get(), IPPROTO_TCP, TCP_NODELAY);
  return opened;
}

// The C library's wrappers let a thread be cancelled in these calls, which takes two atomic operations each time.
ssize_t receive_from(int descriptor, std::span<char> into) {
  return syscall(SYS_recvfrom, descriptor, into.data(), into.size(), 0, nullptr, nullptr);
}
ssize_t send_to(int descriptor, std::string_view bytes, int flags) {
  return syscall(SYS_sendto, descriptor, bytes.data(), bytes.size(), flags, nullptr, 0);
}

Transfer transfer_of(ssize_t result) {
  return result < 0 ? Transfer{0, last_error()} : Transfer{static_cast<std::size_t>(result)};
}

class TcpSocket final : public Socket, EpollTarget {
 public:
  enum class State : std::uint8_t { connecting, connected };

  TcpSocket(Descriptor descriptor, State state, SplicePipe& pipe, Watcher& watcher)
      : descriptor_(std::move(descriptor)), pipe_(pipe), watcher_(watcher), state_(state) {}

  void watch(const Epoll& epoll) { fail(epoll.watch(descriptor_.get(), EPOLLIN | EPOLLOUT | EPOLLRDHUP, *this)); }
  void fail(std::error_code error) { failure_ = error; }

  std::error_code establish() override {
    if (failure_) return failure_;
    return state_ == State::connecting ? would_block() : std::error_code();
  }

  bool may_read() const override { return readable_; }

  Transfer read(std::span<char> into) override {
    if (!readable_) return {0, would_block()};
    const auto done = transfer_of(receive_from(descriptor_.get(), into));
    // A read that fills less than its buffer has taken all there is, so the call that would say so can be saved. The
    // end is different: its event may have come together with that of the last bytes.
    readable_ = done.error != would_block() && (done.bytes == into.size() || peer_closed_);
    return done;
  }

  bool is_quiet() override {
    pollfd asked{descriptor_.get(), POLLIN | POLLRDHUP, 0};
    return poll(&asked, 1, 0) == 0;
  }

  Transfer write(std::string_view first, std::string_view second) override {
    if (!writable_) return {0, would_block()};
    const auto done =
        transfer_of(second.empty() ? send_to(descriptor_.get(), first, send_flags_) : send_both(first, second));
    if (!done.error || done.error == would_block()) writable_ = done.bytes == first.size() + second.size();
    return done;
  }

  bool can_splice() const override { return pipe_.open(); }

  Spliced splice_to(Socket& to, std::span<char> spill) override {
    if (!readable_) return {{0, would_block()}};
    constexpr unsigned flags = SPLICE_F_NONBLOCK | SPLICE_F_MOVE;
    const auto read = transfer_of(splice(descriptor_.get(), nullptr, pipe_.write_end(), nullptr, spill.size(), flags));
    // A pipe can be full with few bytes in it, so here a short read does not show that the socket is empty.
    if (read.error == would_block()) readable_ = false;
    if (read.bytes == 0) return {read};

    const int sink = static_cast<TcpSocket&>(to).descriptor_.get();
    const auto written = transfer_of(splice(pipe_.read_end(), nullptr, sink, nullptr, read.bytes, flags));
    const auto spilled = read.bytes - written.bytes;
    const bool emptied =
        spilled == 0 || ::read(pipe_.read_end(), spill.data(), spilled) == std::ssize(spill.first(spilled));
    assert_that(emptied, "no connection's bytes stay in the pipe for the next");
    return {read, written};
  }

  void expect_end() override { send_flags_ |= MSG_MORE; }
  void end_output() override { shutdown(descriptor_.get(), SHUT_WR); }

  void reset_on_close() override {
    const linger at_once{1, 0};
    setsockopt(descriptor_.get(), SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
  }

 private:
  void on_events(std::uint32_t events) override {
    constexpr std::uint32_t broken = EPOLLERR | EPOLLHUP;
    if (state_ == State::connecting) end_connecting(events);
    const bool has_news = (events & ~EPOLLOUT) != 0 || !writable_;
    readable_ = readable_ || (events & (EPOLLIN | EPOLLRDHUP | broken)) != 0;
    writable_ = writable_ || (events & (EPOLLOUT | broken)) != 0;
    peer_closed_ = peer_closed_ || (events & (EPOLLRDHUP | broken)) != 0;
    if (has_news) watcher_.on_ready();
  }

  void end_connecting(std::uint32_t events) {
    state_ = State::connected;
    if ((events & EPOLLERR) == 0) return;
    int error = 0;
    socklen_t size = sizeof error;
    getsockopt(descriptor_.get(), SOL_SOCKET, SO_ERROR, &error, &size);
    fail({error, std::system_category()});
  }

  ssize_t send_both(std::string_view first, std::string_view second) const {
    // The kernel only reads them.
    std::array pieces{iovec{const_cast<char*>(first.data()), first.size()},
                      iovec{const_cast<char*>(second.data()), second.size()}};
    const msghdr message{.msg_iov = pieces.data(), .msg_iovlen = pieces.size()};
    return sendmsg(descriptor_.get(), &message, send_flags_);
  }

  Descriptor descriptor_;
  SplicePipe& pipe_;
  Watcher& watcher_;
  State state_;
  std::error_code failure_;
  int send_flags_ = MSG_NOSIGNAL;
  /// An accepted connection has mostly had its request by now.
  bool readable_ = state_ == State::connected;
  bool writable_ = state_ == State::connected;
  bool peer_closed_ = false;
};

class TcpListener final : public ListeningSocket, EpollTarget {
 public:
  TcpListener(Descriptor descriptor, Watcher& watcher) : descriptor_(std::move(descriptor)), watcher_(watcher) {}

  std::error_code watch(const Epoll& epoll) { return epoll.watch(descriptor_.get(), EPOLLIN, *this); }

  HostPort address() const override {
    SocketAddress own{.v6 = {}};
    socklen_t size = sizeof own;
    getsockname(descriptor_.get(), &own.any, &size);
    return {address_of(&own.any).text(), ntohs(own.any.sa_family == AF_INET ? own.v4.sin_port : own.v6.sin6_port)};
  }

  std::error_code accept(Accepted& accepted) override {
    SocketAddress peer{.v6 = {}};
    socklen_t size = sizeof peer;
    const int descriptor = accept4(descriptor_.get(), &peer.any, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (descriptor < 0) return last_error();
    accepted = {descriptor, address_of(&peer.any)};
    return {};
  }

 private:
  void on_events(std::uint32_t /*events*/) override { watcher_.on_ready(); }

  Descriptor descriptor_;
  Watcher& watcher_;
};

}  // namespace

bool SplicePipe::open() {
  if (read_end_) return true;
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_NONBLOCK | O_CLOEXEC) != 0) return false;
  read_end_ = Descriptor(ends[0]);
  write_end_ = Descriptor(ends[1]);
  // A smaller pipe works too, with more calls.
  fcntl(ends[0], F_SETPIPE_SZ, pipe_bytes);
  return true;
}

Result<std::unique_ptr<ListeningSocket>> listen_tcp(const Epoll& epoll, const HostPort& address, Watcher& watcher) {
  const auto refused = [&](std::string_view cause) {
    return Error{concat("cannot listen on ", address.text(), ": ", cause)};
  };
  const addrinfo hints{.ai_flags = AI_PASSIVE, .ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  const int lookup_error = getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &first);
  if (lookup_error != 0) return refused(gai_strerror(lookup_error));
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(first, freeaddrinfo);
  const addrinfo* chosen = first;
  while (chosen != nullptr && chosen->ai_family != AF_INET) chosen = chosen->ai_next;
  if (chosen == nullptr) chosen = first;

  auto descriptor = open_socket(chosen->ai_family);
  if (!descriptor) return refused(last_error().message());
  turn_on(descriptor.get(), SOL_SOCKET, SO_REUSEADDR);
  if (bind(descriptor.get(), chosen->ai_addr, chosen->ai_addrlen) != 0 || listen(descriptor.get(), SOMAXCONN) != 0) {
    return refused(last_error().message());
  }
  auto listener = std::make_unique<TcpListener>(std::move(descriptor), watcher);
  if (const auto error = listener->watch(epoll)) return refused(error.message());
  return std::unique_ptr<ListeningSocket>(std::move(listener));
}

std::unique_ptr<Socket> adopt_tcp(const Epoll& epoll, SplicePipe& pipe, int descriptor, Watcher& watcher) {
  auto adopted = std::make_unique<TcpSocket>(Descriptor(descriptor), TcpSocket::State::connected, pipe, watcher);
  adopted->watch(epoll);
  return adopted;
}

std::unique_ptr<Socket> connect_tcp(const Epoll& epoll, SplicePipe& pipe, const Address& address, std::uint16_t port,
                                    Watcher& watcher) {
  const auto peer = socket_address(address, port);
  auto descriptor = open_socket(peer.any.sa_family);
  const bool begun = descriptor && (connect(descriptor.get(), &peer.any, sizeof peer) == 0 || errno == EINPROGRESS);
  const auto error = last_error();
  auto made = std::make_unique<TcpSocket>(std::move(descriptor), TcpSocket::State::connecting, pipe, watcher);
  if (begun) {
    made->watch(epoll);
  } else {
    made->fail(error);
  }
  return made;
}

Address address_of(const sockaddr* address) {
  Address made;
  if (address->sa_family == AF_INET6) {
    std::memcpy(made.bytes.data(), &reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr, made.bytes.size());
    return made;
  }
  made.bytes[v4_offset - 2] = 0xff;
  made.bytes[v4_offset - 1] = 0xff;
  std::memcpy(&made.bytes[v4_offset], &reinterpret_cast<const sockaddr_in*>(address)->sin_addr, sizeof(in_addr));
  return made;
}

}  // namespace semel::io
