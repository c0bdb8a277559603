#include "counters/redis/link.hpp"

#include <netdb.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <poll.h>
#include <unistd.h>

#include "base/file.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace semel::counters::redis {
namespace {

/// A cluster or a sentinel often tells of its servers by address, while their certificate has only the URL's name.
int accept_names_in_url(int verified, X509_STORE_CTX* context) {
  const int error = X509_STORE_CTX_get_error(context);
  if (verified == 1 || (error != X509_V_ERR_IP_ADDRESS_MISMATCH && error != X509_V_ERR_HOSTNAME_MISMATCH)) {
    return verified;
  }
  const auto* session = static_cast<SSL*>(X509_STORE_CTX_get_ex_data(context, SSL_get_ex_data_X509_STORE_CTX_idx()));
  const auto is_certified = [&](const std::string& name) {
    return X509_check_host(X509_STORE_CTX_get0_cert(context), name.data(), name.size(),
                           X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS, nullptr) == 1;
  };
  if (std::ranges::none_of(static_cast<const Config*>(SSL_get_app_data(session))->names, is_certified)) return 0;
  X509_STORE_CTX_set_error(context, X509_V_OK);
  return 1;
}

}  // namespace

Failure failure_from_reply(std::string_view error) {
  // Older servers wrap a script's errors in words of their own, so these are looked for anywhere. An error that is not
  // known, such as a proxy's, is taken to pass.
  static constexpr std::array signs{"WRONGPASS",
                                    "NOAUTH",
                                    "NOPERM",
                                    "DENIED",
                                    "password",
                                    "ACL",
                                    "unauthenticated",
                                    "user executing the script",
                                    "unknown command",
                                    "DB index",
                                    "not allowed in cluster",
                                    "cluster support disabled"};
  const bool lasts =
      std::ranges::any_of(signs, [&](const char* sign) { return error.find(sign) != std::string_view::npos; });
  return Failure(printable(error), lasts ? misconfiguration : outage);
}

Failure failure_at(const HostPort& server, const Failure& failure) {
  return Failure(concat(server.text(), ": ", failure.what()), failure.kind());
}

Link::Socket::~Socket() {
  if (descriptor >= 0) close(descriptor);
}

Link::Link(const HostPort& server, const Config& config, const Login& login)
    : timeout_(config.options.timeout), tls_(nullptr, SSL_free), reader_(redisReaderCreate(), redisReaderFree) {
  connect(server);
  if (config.tls) start_tls(server, config);
  if (!login.password.empty() || !login.user.empty()) {
    try {
      if (login.user.empty()) {
        call({"AUTH", login.password});
      } else {
        call({"AUTH", login.user, login.password});
      }
    } catch (const Failure& failure) {
      // A server that does not know AUTH repeats its arguments.
      throw Failure(icontains(failure.what(), "unknown command") ? "it takes no password" : failure.what(),
                    failure.kind());
    }
  }
  if (!login.database.empty()) call({"SELECT", login.database});
}

void Link::start_tls(const HostPort& server, const Config& config) {
  tls_.reset(config.tls->new_session(server.host));
  SSL_set_app_data(tls_.get(), const_cast<Config*>(&config));
  SSL_set_verify(tls_.get(), SSL_VERIFY_PEER, accept_names_in_url);
  // A server with several certificates picks one by this name.
  if (Address::parse(server.host) && !config.names.empty()) {
    SSL_set_tlsext_host_name(tls_.get(), config.names.front().c_str());
  }
  if (SSL_set_fd(tls_.get(), socket_.descriptor) == 1 && SSL_connect(tls_.get()) == 1) return;

  const bool is_not_tls = ERR_GET_REASON(ERR_peek_error()) == SSL_R_WRONG_VERSION_NUMBER;
  ERR_clear_error();
  if (const auto verdict = SSL_get_verify_result(tls_.get()); verdict != X509_V_OK) {
    throw Failure(concat("its certificate was refused: ", X509_verify_cert_error_string(verdict)), misconfiguration);
  }
  throw Failure("the TLS handshake failed", is_not_tls ? misconfiguration : outage);
}

void Link::connect(const HostPort& server) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int code = getaddrinfo(server.host.c_str(), std::to_string(server.port).c_str(), &hints, &found);
      code != 0) {
    throw Failure(concat("its name does not resolve: ", gai_strerror(code)));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> addresses(found, freeaddrinfo);
  const timeval timeout{timeout_.count() / 1'000'000, timeout_.count() % 1'000'000};
  const int on = 1;
  std::string cause;
  for (const auto* each = found; each != nullptr; each = each->ai_next) {
    Socket attempt;
    attempt.descriptor = socket(each->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    // The time-out for sending also bounds the connecting.
    for (const int option : {SO_SNDTIMEO, SO_RCVTIMEO}) {
      setsockopt(attempt.descriptor, SOL_SOCKET, option, &timeout, sizeof timeout);
    }
    setsockopt(attempt.descriptor, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    if (::connect(attempt.descriptor, each->ai_addr, each->ai_addrlen) == 0) {
      std::swap(socket_.descriptor, attempt.descriptor);
      return;
    }
    cause = errno == EINPROGRESS ? "timed out" : system_error_text();
  }
  throw Failure("cannot connect: " + cause);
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
    throw Failure(cause);
  }
}

Reply Link::receive() {
  for (std::size_t sent = 0; sent < output_.size();) sent += transfer(true, &output_[sent], output_.size() - sent);
  output_.clear();
  while (true) {
    void* reply = nullptr;
    if (redisReaderGetReply(reader_.get(), &reply) != REDIS_OK) {
      throw Failure("it does not speak the Redis protocol", misconfiguration);
    }
    if (reply != nullptr) return {static_cast<redisReply*>(reply), freeReplyObject};
    std::array<char, 16'384> block;
    redisReaderFeed(reader_.get(), block.data(), transfer(false, block.data(), block.size()));
  }
}

Reply Link::call(std::initializer_list<std::string_view> words) {
  send(words);
  auto reply = receive();
  if (reply->type == REDIS_REPLY_ERROR) throw failure_from_reply(text_of(*reply));
  return reply;
}

bool Link::is_closed() const {
  pollfd descriptor{socket_.descriptor, POLLRDHUP, 0};
  return poll(&descriptor, 1, 0) > 0;
}

}  // namespace semel::counters::redis
