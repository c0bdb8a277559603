#pragma once

#include <sys/socket.h>

#include "io/reactor.hpp"
#include "io/system/epoll.hpp"

namespace semel::io {

/// The pipe through which one loop's sockets splice. It is empty between two calls.
class SplicePipe {
 public:
  /// Makes it on first use. False if the process can have no more descriptors.
  bool open();
  int read_end() const { return read_end_.get(); }
  int write_end() const { return write_end_.get(); }

 private:
  Descriptor read_end_;
  Descriptor write_end_;
};

Result<std::unique_ptr<ListeningSocket>> listen_tcp(const Epoll& epoll, const HostPort& address, Watcher& watcher);
std::unique_ptr<Socket> adopt_tcp(const Epoll& epoll, SplicePipe& pipe, int descriptor, Watcher& watcher);
std::unique_ptr<Socket> connect_tcp(const Epoll& epoll, SplicePipe& pipe, const Address& address, std::uint16_t port,
                                    Watcher& watcher);

/// Of an IPv4 or IPv6 socket address.
Address address_of(const sockaddr* address);

}  // namespace semel::io
