#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "http/reader.hpp"
#include "http/task.hpp"
#include "http/writer.hpp"

namespace semel::http {

class Exchange;

/// A client's connection.
struct Client {
  Signal signal;
  Stream stream;
  Address address;
  std::string address_text;
  bool secure = false;
  /// How long it may stay silent while it is being read from or written to.
  Duration timeout{};

  // What Clients needs in order to choose a connection to close.
  /// Of its latest request, or else of its address.
  CallerHash caller = 0;
  /// The request that it is in.
  const Exchange* exchange = nullptr;
  /// When its request's head was whole, or else when it became idle.
  Instant since;
  /// Of a body that is being read into memory.
  std::size_t body_bytes = 0;
  bool has_been_served = false;
  /// It was chosen, and its input has been ended.
  bool evicted = false;

  /// Waits until the output has left. A client that takes none of it for `timeout` is cut off.
  Task<> send_rest();
};

/// One request from a client, and the reply to it. No call waits; what is written leaves on `flush`, or when the
/// handler returns.
class Exchange {
 public:
  explicit Exchange(Client& client) : client_(client) { client_.exchange = this; }
  ~Exchange() { client_.exchange = nullptr; }
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;

  Client& client() { return client_; }
  const Client& client() const { return client_; }
  Signal& signal() { return client_.signal; }

  Reader& reader() { return reader_; }
  const Reader& reader() const { return reader_; }
  const Head& request() const { return reader_.head(); }
  /// As Reader::read_body. The first call tells a client that waits for 100 Continue to go on.
  std::string_view read_body();

  /// Passes on a 1xx reply, if the client can take one.
  void send_interim(const Head& reply);

  /// Writes the status line, and returns the buffer to which the caller appends fields.
  std::string& begin_reply(int status, std::string_view reason);
  /// With no length, the body is streamed.
  void end_head(std::optional<std::uint64_t> length);
  /// A piece that is known not to be the last may leave at once.
  void write_body(std::string_view piece, bool more_follows = false);
  void end_reply();
  /// `end_head`, `write_body` and `end_reply`.
  void end_with(std::string_view body);
  /// The same, for a body that is needed no more.
  void end_taking(std::string body);
  void flush() { client_.stream.flush(); }

  /// 0 until a reply has begun.
  int status() const { return status_; }
  std::uint64_t body_bytes() const { return body_bytes_; }
  bool replied() const { return replied_; }
  /// The connection closes after this reply.
  void close_after() { keep_alive_ = false; }
  bool keeps_alive() const { return keep_alive_ && replied_; }
  bool ends_by_closing() const { return writer_.framing() == BodyWriter::Framing::until_close; }

 private:
  bool can_skip_body() const;

  Client& client_;
  Reader reader_;
  BodyWriter writer_;
  int status_ = 0;
  std::uint64_t body_bytes_ = 0;
  bool body_invited_ = false;
  bool keep_alive_ = true;
  bool replied_ = false;
};

}  // namespace semel::http
