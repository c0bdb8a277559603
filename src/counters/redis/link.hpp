#pragma once

#include <hiredis/hiredis.h>

#include <memory>
#include <span>

#include "base/failure.hpp"
#include "counters/redis/config.hpp"

namespace semel::counters::redis {

// The kinds of Failure that a link throws.
/// The server may come back, or finish loading, or be made the primary.
inline constexpr auto outage = Error::Kind::failed;
/// Waiting will not help.
inline constexpr auto misconfiguration = Error::Kind::invalid;

/// From the text of an error reply.
Failure failure_from_reply(std::string_view error);
/// The same failure, with the server named.
Failure failure_at(const HostPort& server, const Failure& failure);

using Reply = std::unique_ptr<redisReply, void (*)(void*)>;

inline std::string_view text_of(const redisReply& reply) {
  return reply.str != nullptr ? std::string_view(reply.str, reply.len) : "";
}
inline std::span<redisReply* const> items_of(const redisReply& reply) { return {reply.element, reply.elements}; }

/// A connection to one server. Each call blocks for at most the time-out at a stretch, and throws a Failure.
/// hiredis reads and writes the protocol; Debian 12's has no TLS, so the socket is ours.
class Link {
 public:
  Link(const HostPort& server, const Config& config, const Login& login);

  /// Leaves at the next `receive`.
  void send(std::span<const std::string_view> words);
  Reply receive();
  /// An error reply is thrown.
  Reply call(std::initializer_list<std::string_view> words);

  /// With no reply awaited: whether the server has hung up.
  bool is_closed() const;

 private:
  struct Socket {
    int descriptor = -1;
    Socket() = default;
    ~Socket();
    Socket(const Socket&) = delete;
    Socket& operator=(const Socket&) = delete;
  };

  void connect(const HostPort& server);
  void start_tls(const HostPort& server, const Config& config);
  std::size_t transfer(bool writes, char* data, std::size_t size);

  Duration timeout_;
  Socket socket_;
  std::unique_ptr<ssl_st, void (*)(ssl_st*)> tls_;
  std::unique_ptr<redisReader, void (*)(redisReader*)> reader_;
  std::string output_;
};

}  // namespace semel::counters::redis
