#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "http/head.hpp"
#include "http/stream.hpp"

namespace semel::http {

/// Why a message cannot be taken.
struct Fault {
  enum class Kind : std::uint8_t { malformed, head_too_large, unsupported, timed_out, overloaded, cut };
  Kind kind;
  std::string_view detail;
};

/// Reads one message from whatever input a stream has. It refuses all framing that two parsers could read in two ways.
class Reader {
 public:
  enum class Expect : std::uint8_t { request, reply, reply_to_head };

  Reader();
  ~Reader();

  /// Forgets the last message.
  void start(Expect expect);

  /// False while the head is incomplete, and after a fault.
  bool read_head(Stream& stream);
  /// The next piece of the body, good until the coroutine waits. Empty if there is none now. Trailers are dropped.
  std::string_view read_body(Stream& stream);

  const Head& head() const { return head_; }
  bool has_head() const { return has_head_; }
  bool done() const { return done_; }
  const std::optional<Fault>& fault() const { return fault_; }

  class Parser;

 private:
  void parse_head(Stream& stream, std::string_view text, bool complete);

  std::unique_ptr<Parser> parser_;
  Head head_;
  Expect expect_ = Expect::request;
  std::optional<Fault> fault_;
  /// How much input is known to hold no end of the head, and how much was last parsed.
  std::size_t scanned_ = 0;
  std::size_t tried_ = 0;
  bool has_head_ = false;
  bool done_ = false;
};

}  // namespace semel::http
