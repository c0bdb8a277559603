#include "http/listener.hpp"

#include <boost/asio/steady_timer.hpp>

#include "base/log.hpp"
#include "base/text.hpp"
#include "http/asio.hpp"

namespace semel::http {
namespace {

class Acceptor : public std::enable_shared_from_this<Acceptor> {
 public:
  Acceptor(asio::io_context& io, const Tcp::endpoint& endpoint, Reception reception)
      : acceptor_(io, endpoint), pause_(io), v6_(endpoint.address().is_v6()), reception_(std::move(reception)) {
    acceptor_.non_blocking(true);
  }

  void start() {
    acceptor_.async_wait(Tcp::acceptor::wait_read, [self = shared_from_this()](ErrorCode cancelled) {
      if (!cancelled && self->acceptor_.is_open()) self->accept_or_pause();
    });
  }

  /// Connections that the kernel has already completed are still taken, or their clients would see a reset.
  void stop() {
    accept_waiting();
    ErrorCode ignored;
    acceptor_.close(ignored);
  }

  Tcp::endpoint endpoint() const { return acceptor_.local_endpoint(); }

 private:
  /// Sockets are accepted bare, because they go to the loops of other threads. Returns the errno that ended the run.
  int accept_waiting() {
    for (int taken = 0; taken < SOMAXCONN; ++taken) {
      if (!reception_.has_room()) return EBUSY;
      Tcp::endpoint peer;
      auto size = static_cast<socklen_t>(peer.capacity());
      const int socket = accept4(acceptor_.native_handle(), peer.data(), &size, SOCK_CLOEXEC);
      if (socket < 0) return errno;
      reception_.take({socket, v6_, from_asio(peer.address())});
    }
    return EAGAIN;
  }

  void accept_or_pause() {
    const int error = accept_waiting();
    const bool exhausted = error == EMFILE || error == ENFILE || error == ENOBUFS || error == ENOMEM;
    if (!exhausted && error != EBUSY) return start();
    if (exhausted && throttle_.due())
      log::error("cannot accept connections: " + std::generic_category().message(error));
    pause_.expires_after(std::chrono::milliseconds{exhausted ? 50 : 1});
    pause_.async_wait([self = shared_from_this()](ErrorCode /*never cancelled*/) { self->start(); });
  }

  Tcp::acceptor acceptor_;
  asio::steady_timer pause_;
  bool v6_;
  Reception reception_;
  log::Throttle throttle_;
};

class OpenListener final : public Listener {
 public:
  explicit OpenListener(std::shared_ptr<Acceptor> acceptor)
      : acceptor_(std::move(acceptor)),
        address_{acceptor_->endpoint().address().to_string(), acceptor_->endpoint().port()} {
    acceptor_->start();
  }
  ~OpenListener() override { acceptor_->stop(); }

  HostPort address() const override { return address_; }

 private:
  std::shared_ptr<Acceptor> acceptor_;
  HostPort address_;
};

}  // namespace

Result<std::unique_ptr<Listener>> Listener::open(Loop& loop, const HostPort& address, Reception reception) {
  try {
    auto& io = loop.state().io;
    const auto found = Tcp::resolver(io).resolve(address.host, std::to_string(address.port), Tcp::resolver::passive);
    const auto v4 = std::ranges::find_if(found, [](const auto& e) { return e.endpoint().address().is_v4(); });
    const auto endpoint = (v4 != found.end() ? v4 : found.begin())->endpoint();
    return std::unique_ptr<Listener>(
        std::make_unique<OpenListener>(std::make_shared<Acceptor>(io, endpoint, std::move(reception))));
  } catch (const boost::system::system_error& failure) {
    return Error{concat("cannot listen on ", address.text(), ": ", failure.code().message())};
  }
}

void resolve(Loop& loop, const std::string& host, std::function<void(Result<std::vector<Address>>)> done) {
  auto resolver = std::make_shared<Tcp::resolver>(loop.state().io);
  const auto report = [resolver, done = std::move(done)](ErrorCode error, const Tcp::resolver::results_type& found) {
    if (error) return done(Error{error.message()});
    std::vector<Address> addresses;
    for (const auto& entry : found) addresses.push_back(from_asio(entry.endpoint().address()));
    done(std::move(addresses));
  };
  try {
    resolver->async_resolve(host, "", Tcp::resolver::flags{}, report);
  } catch (const boost::system::system_error& failure) {
    // The first look-up starts a thread.
    loop.post([report, error = failure.code()] { report(error, {}); });
  }
}

}  // namespace semel::http
