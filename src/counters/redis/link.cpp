#include "counters/redis/link.hpp"

#include <netdb.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <unistd.h>

#include "base/file.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace semel::counters::redis {

Link::Socket::~Socket() {
  if (descriptor >= 0) close(descriptor);
}

Link::Link(const HostPort& server, const Place& place, const Login& login)
    : timeout_(place.options.timeout), tls_(nullptr, SSL_free), reader_(redisReaderCreate(), redisReaderFree) {
  connect(server);
  if (place.tls) {
    tls_.reset(place.tls->new_session(server.host));
    if (SSL_set_fd(tls_.get(), socket_.descriptor) != 1 || SSL_connect(tls_.get()) != 1) {
      ERR_clear_error();
      const auto verdict = SSL_get_verify_result(tls_.get());
      throw LinkFailure(verdict == X509_V_OK
                            ? "the TLS handshake failed"
                            : concat("its certificate was refused: ", X509_verify_cert_error_string(verdict)));
    }
  }
  if (!login.password.empty() || !login.user.empty()) {
    try {
      login.user.empty() ? call({"AUTH", login.password}) : call({"AUTH", login.user, login.password});
    } catch (const LinkFailure& failure) {
      // A server that does not know AUTH repeats its arguments.
      throw LinkFailure(icontains(failure.what(), "unknown command") ? "it takes no password" : failure.what());
    }
  }
  if (!login.database.empty()) call({"SELECT", login.database});
}

void Link::connect(const HostPort& server) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int code = getaddrinfo(server.host.c_str(), std::to_string(server.port).c_str(), &hints, &found);
      code != 0) {
    throw LinkFailure(concat("its name does not resolve: ", gai_strerror(code)));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> addresses(found, freeaddrinfo);
  const timeval patience{timeout_.count() / 1'000'000, timeout_.count() % 1'000'000};
  const int on = 1;
  std::string cause;
  for (const auto* each = found; each != nullptr; each = each->ai_next) {
    Socket attempt;
    attempt.descriptor = socket(each->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    // The time-out for sending also bounds the connecting.
    for (const int option : {SO_SNDTIMEO, SO_RCVTIMEO})
      setsockopt(attempt.descriptor, SOL_SOCKET, option, &patience, sizeof patience);
    setsockopt(attempt.descriptor, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    if (::connect(attempt.descriptor, each->ai_addr, each->ai_addrlen) == 0)
      return std::swap(socket_.descriptor, attempt.descriptor);
    cause = errno == EINPROGRESS ? "timed out" : system_error_text();
  }
  throw LinkFailure("cannot connect: " + cause);
}

void Link::send(std::span<const std::string_view> words) {
  std::vector<const char*> starts;
  std::vector<std::size_t> sizes;
  for (const auto word : words) {
    starts.push_back(word.empty() ? "" : word.data());
    sizes.push_back(word.size());
  }
  char* command = nullptr;
  const auto size = redisFormatCommandArgv(&command, static_cast<int>(words.size()), starts.data(), sizes.data());
  if (size < 0) throw std::bad_alloc();
  output_.append(command, size);
  redisFreeCommand(command);
}

std::size_t Link::transfer(bool writes, char* data, std::size_t size) {
  while (true) {
    errno = 0;
    const int part = static_cast<int>(std::min<std::size_t>(size, 1 << 20));
    ssize_t count = 0;
    if (tls_) {
      count = writes ? SSL_write(tls_.get(), data, part) : SSL_read(tls_.get(), data, part);
    } else {
      count = writes ? ::send(socket_.descriptor, data, part, MSG_NOSIGNAL) : recv(socket_.descriptor, data, part, 0);
    }
    if (count > 0) return count;
    if (errno == EINTR) continue;
    const auto cause = errno == EAGAIN ? "it was silent for " + format_duration(timeout_) : "it closed the connection";
    ERR_clear_error();
    throw LinkFailure(cause);
  }
}

Reply Link::receive() {
  for (std::size_t sent = 0; sent < output_.size();) sent += transfer(true, &output_[sent], output_.size() - sent);
  output_.clear();
  while (true) {
    void* reply = nullptr;
    if (redisReaderGetReply(reader_.get(), &reply) != REDIS_OK)
      throw LinkFailure("it does not speak the Redis protocol");
    if (reply != nullptr) return {static_cast<redisReply*>(reply), freeReplyObject};
    std::array<char, 16'384> block;
    redisReaderFeed(reader_.get(), block.data(), transfer(false, block.data(), block.size()));
  }
}

Reply Link::call(std::initializer_list<std::string_view> words) {
  send(words);
  auto reply = receive();
  if (reply->type == REDIS_REPLY_ERROR) throw LinkFailure(printable(text_of(*reply)));
  return reply;
}

bool Link::is_closed() const {
  pollfd descriptor{socket_.descriptor, POLLRDHUP, 0};
  return poll(&descriptor, 1, 0) > 0;
}

}  // namespace semel::counters::redis
