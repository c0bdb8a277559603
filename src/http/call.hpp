#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "http/exchange.hpp"
#include "http/upstreams.hpp"

namespace semel::http {

/// One request to another server, and its reply. Once the reply is whole, the connection goes back to the pool.
class Call {
 public:
  Call(Upstreams& upstreams, const Origin& origin, Signal& signal)
      : upstreams_(upstreams), origin_(origin), pool_(upstreams.pool_for(origin)), signal_(&signal) {}
  ~Call();
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  /// See Upstreams::take_idle.
  bool reuse_connection(bool repeatable);
  Task<Result<>> connect(Duration timeout);
  /// Hands the call to another coroutine.
  void watch(Signal& signal);

  /// Returns the buffer to which the caller appends the target, " HTTP/1.1\r\n" and the fields.
  std::string& begin_request(std::string_view method);
  void end_head(bool chunked, std::optional<std::uint64_t> length);
  void write_body(std::string_view piece) { writer_.write(stream(), piece, true); }
  void end_request();
  /// `end_head`, `write_body` and `end_request`.
  void end_with(std::string_view body);
  /// The same, for a body that is needed no more.
  void end_taking(std::string body);

  /// Whether the final reply's head is there. 1xx replies before it go to `client`, if one is given.
  bool read_head(Exchange* client = nullptr);
  std::string_view read_body() { return reader_.read_body(stream()); }
  const Reader& reader() const { return reader_; }
  const Head& reply() const { return reader_.head(); }
  /// The connection ended without a byte of reply.
  bool ended_silently() { return !heard_ && stream().ended() && stream().input().empty(); }

  Stream& stream() { return connection_.stream; }

 private:
  Upstreams& upstreams_;
  const Origin& origin_;
  Upstreams::Pool& pool_;
  Signal* signal_;
  Upstreams::Connection connection_;
  Reader reader_;
  BodyWriter writer_;
  Reader::Expect expect_ = Reader::Expect::reply;
  bool request_ended_ = false;
  bool heard_ = false;
};

/// The body of a 200 reply to a GET, of at most `max_bytes`.
Task<Result<std::string>> fetch(Upstreams& upstreams, Signal& signal, const Origin& origin, std::string_view host,
                                std::string_view target, std::size_t max_bytes, Duration timeout);

}  // namespace semel::http
