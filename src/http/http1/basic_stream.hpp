#pragma once

#include "http/http1/reader.hpp"
#include "http/http1/writer.hpp"

namespace semel::http::http1 {

/// What both ends of an HTTP/1.1 stream do alike. The stream has its connection to itself. `Interface` is
/// http::ServerStream or http::ClientStream, and `IncomingHead` the head that it reads.
template <class Interface, class IncomingHead>
class BasicStream : public Interface {
 public:
  explicit BasicStream(io::Connection& connection) : connection_(connection) {}
  BasicStream(const BasicStream&) = delete;
  BasicStream& operator=(const BasicStream&) = delete;
  ~BasicStream() override = default;

  bool has_head() const final { return reader_.has_head(); }

  std::string_view read_body() override {
    connection_.stop_splicing();
    if (is_complete()) return {};
    auto input = connection_.input();
    const auto piece = reader_.read_body(input);
    keep_only(input, piece.empty());
    return piece;
  }

  std::size_t readable_bytes() const final { return connection_.input().size(); }
  bool is_complete() const final { return reader_.is_complete(); }
  const std::optional<Fault>& fault() const final { return reader_.fault(); }
  bool peer_closed() const final { return connection_.input_ended(); }

  void write_body(std::string_view piece) final {
    if (!begin_piece(piece)) return;
    connection_.write(piece);
    end_piece();
  }

  void end_body(std::string_view last_piece) final {
    if (begin_piece(last_piece)) {
      connection_.output() += last_piece;
      end_piece();
    }
    end_message();
  }

  void end_body_taking(std::string last_piece) final {
    if (begin_piece(last_piece)) {
      connection_.take(std::move(last_piece));
      end_piece();
    }
    end_message();
  }

  void flush() final { connection_.flush(); }
  void flush_now() final { connection_.flush_now(); }
  bool is_blocked() const final { return connection_.is_blocked(); }
  std::size_t unsent() const final { return connection_.unsent(); }
  bool output_failed() const final { return connection_.output_failed(); }
  void reset() final { connection_.reset(); }
  Time active_at() const final { return connection_.active_at(); }

  // The last byte is left to `read_body`, so that the message's end takes the usual way.
  bool splice_body_to(Stream& to) final {
    const auto left = reader_.plain_bytes_left();
    if (left < min_spliced_bytes || !connection_.input().empty() || connection_.input_ended()) return false;
    auto* sink = to.splice_sink();
    if (sink == nullptr || !connection_.can_splice()) return false;
    const auto moved = connection_.splice_to(*sink, left - 1);
    reader_.skip(moved);
    to.note_spliced(moved);
    return true;
  }

  io::Connection* splice_sink() final {
    return framing_ == Framing::length && connection_.can_splice() ? &connection_ : nullptr;
  }

  void note_spliced(std::size_t bytes) final { written_body_bytes_ += bytes; }

 protected:
  bool read_incoming_head() {
    auto input = connection_.input();
    const bool is_whole = reader_.read_head(input);
    keep_only(input, !is_whole);
    return is_whole;
  }

  void end_outgoing_head(Framing framing, std::optional<std::uint64_t> length) {
    framing_ = framing;
    end_head(connection_.output(), framing, length);
  }

  io::Connection& connection_;
  Reader<IncomingHead> reader_;
  Framing framing_ = Framing::no_body;
  std::uint64_t written_body_bytes_ = 0;
  bool has_ended_body_ = false;

 private:
  /// For less, the extra calls cost more than the copies.
  static constexpr std::uint64_t min_spliced_bytes = 65'536;

  /// `rest` is the input that the reader has left.
  void keep_only(std::string_view rest, bool reader_needs_more) {
    connection_.consume(connection_.input().size() - rest.size());
    if (!reader_needs_more) return;
    if (!rest.empty()) connection_.need_more();
    if (connection_.input_ended()) reader_.read_end(!connection_.input_failed());
  }

  /// False if the piece is not to be written.
  bool begin_piece(std::string_view piece) {
    written_body_bytes_ += piece.size();
    if (piece.empty() || framing_ == Framing::no_body) return false;
    if (framing_ == Framing::chunked) begin_chunk(connection_.output(), piece.size());
    return true;
  }

  void end_piece() {
    if (framing_ == Framing::chunked) connection_.output() += chunk_end;
  }

  void end_message() {
    const bool had_ended = std::exchange(has_ended_body_, true);
    if (!had_ended && framing_ == Framing::chunked) connection_.output() += last_chunk;
  }
};

}  // namespace semel::http::http1
