#include "io/system/resolver.hpp"

#include <ares.h>

#include <set>

#include "io/system/tcp.hpp"

namespace semel::io {

/// Each has a channel of its own, since c-ares reads resolv.conf only when it makes one.
class Resolver::Lookup final : EpollTarget {
 public:
  Lookup(const Epoll& epoll, const std::string& host, Reactor::Resolved done) : epoll_(epoll), done_(std::move(done)) {
    // By default a lost query is sent again only after 5 s, when its caller has given up. The wait doubles each time.
    ares_options options{.timeout = 1'000, .tries = 3, .sock_state_cb = on_socket_state, .sock_state_cb_data = this};
    const int status =
        ares_init_options(&channel_, &options, ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_SOCK_STATE_CB);
    if (status != ARES_SUCCESS) {
      result_ = Error{ares_strerror(status)};
      return;
    }
    // With this flag, CARES_HOSTS in the environment can name another hosts file.
    const ares_addrinfo_hints hints{.ai_flags = ARES_AI_ENVHOSTS, .ai_family = AF_UNSPEC, .ai_socktype = SOCK_STREAM};
    ares_getaddrinfo(channel_, host.c_str(), nullptr, &hints, on_answer, this);
  }

  ~Lookup() override {
    if (channel_ != nullptr) ares_destroy(channel_);
  }
  Lookup(const Lookup&) = delete;
  Lookup& operator=(const Lookup&) = delete;

  /// Whether it has ended, and has been reported.
  bool advance() {
    if (!result_) ares_process_fd(channel_, ARES_SOCKET_BAD, ARES_SOCKET_BAD);
    for (const int socket : std::exchange(has_events_, false) ? sockets_ : std::set<int>()) {
      ares_process_fd(channel_, socket, socket);
    }
    if (!result_) return false;
    done_(std::move(*result_));
    return true;
  }

 private:
  void on_events(std::uint32_t /*events*/) override { has_events_ = true; }

  static void on_socket_state(void* lookup, ares_socket_t socket, int readable, int writable) {
    auto& self = *static_cast<Lookup*>(lookup);
    if (self.sockets_.erase(socket) > 0) self.epoll_.unwatch(socket);
    if (readable == 0 && writable == 0) return;
    self.sockets_.insert(socket);
    // If this fails, the query times out.
    (void)self.epoll_.watch(socket, writable != 0 ? EPOLLIN | EPOLLOUT : EPOLLIN, self, Epoll::Trigger::level);
  }

  static void on_answer(void* lookup, int status, int /*timeouts*/, ares_addrinfo* answer) {
    auto& self = *static_cast<Lookup*>(lookup);
    const std::unique_ptr<ares_addrinfo, decltype(&ares_freeaddrinfo)> owner(answer, ares_freeaddrinfo);
    std::vector<Address> addresses;
    for (const auto* node = answer != nullptr ? answer->nodes : nullptr; node != nullptr; node = node->ai_next) {
      addresses.push_back(address_of(node->ai_addr));
    }
    if (addresses.empty()) {
      self.result_ = Error{ares_strerror(status == ARES_SUCCESS ? ARES_ENODATA : status)};
    } else {
      self.result_ = std::move(addresses);
    }
  }

  const Epoll& epoll_;
  Reactor::Resolved done_;
  ares_channel channel_ = nullptr;
  std::set<int> sockets_;
  bool has_events_ = false;
  std::optional<Result<std::vector<Address>>> result_;
};

Resolver::Resolver(const Epoll& epoll) : epoll_(epoll) {}
Resolver::~Resolver() = default;

void Resolver::resolve(const std::string& host, Reactor::Resolved done) {
  lookups_.emplace_back(epoll_, host, std::move(done));
}

void Resolver::advance() {
  lookups_.remove_if([](Lookup& lookup) { return lookup.advance(); });
}

}  // namespace semel::io
