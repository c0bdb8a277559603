#pragma once

// What the few files that use Asio share. No header includes this one.

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/thread_pool.hpp>
#include <boost/intrusive/list.hpp>
#include <mutex>
#include <optional>
#include <vector>

#include "base/address.hpp"
#include "http/loop.hpp"

namespace semel::http {

namespace asio = boost::asio;
using ErrorCode = boost::system::error_code;
using Executor = asio::io_context::executor_type;
using Tcp = asio::ip::tcp;

struct SignalLink : boost::intrusive::list_base_hook<> {};

/// A connection's part in a Turn.
class Participant {
 public:
  virtual ~Participant() = default;
  virtual void wake_coroutine() = 0;
  virtual void send_output() = 0;
  virtual void read_again(std::shared_ptr<Participant> self) = 0;
};

/// Takes all the connections that are ready through each step together: coroutines, then writes, then reads. Our code
/// and the kernel's then each stay in the processor's caches, and a read that Asio tries at once has had time to find
/// something. Nothing waits for more to arrive.
class Turn {
 public:
  explicit Turn(asio::io_context& io) : io_(io) {}

  void add_reader(std::shared_ptr<Participant> connection) { add(readers_, std::move(connection)); }
  void add_writer(std::shared_ptr<Participant> connection) { add(writers_, std::move(connection)); }

 private:
  using List = std::vector<std::shared_ptr<Participant>>;

  void add(List& list, std::shared_ptr<Participant> connection);
  void run();

  asio::io_context& io_;
  List readers_;
  List writers_;
  bool scheduled_ = false;
};

struct Loop::State {
  /// Sockets are used by one thread only, so they need no locks.
  asio::io_context io{BOOST_ASIO_CONCURRENCY_HINT_UNSAFE_IO};
  boost::intrusive::list<SignalLink> signals;
  Turn turn{io};

  std::mutex posted_mutex;
  std::vector<std::function<void()>> posted;
  std::vector<std::function<void()>> running;

  /// Made when it is first needed. It is last, so that its thread ends before what it posts to.
  std::optional<asio::thread_pool> aside;
};

inline Address from_asio(const asio::ip::address& address) {
  return {
      (address.is_v4() ? asio::ip::make_address_v6(asio::ip::v4_mapped, address.to_v4()) : address.to_v6()).to_bytes()};
}

inline asio::ip::address to_asio(const Address& address) {
  const asio::ip::address_v6 v6(address.bytes);
  if (address.is_v4()) return asio::ip::make_address_v4(asio::ip::v4_mapped, v6);
  return v6;
}

}  // namespace semel::http
