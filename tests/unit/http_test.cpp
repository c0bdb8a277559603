#include "http/http1/reader.hpp"
#include "http/stored.hpp"
#include "support.hpp"

namespace semel::http {
namespace {

/// What a reader makes of a request, in words, if it arrives in pieces of this size.
std::string read_in_pieces(std::string_view text, std::size_t piece_bytes) {
  http1::Reader<RequestHead> reader;
  std::string body;
  std::string_view arrived = text.substr(0, 0);
  while (arrived.end() != text.end() && !reader.is_complete() && !reader.fault()) {
    arrived = {arrived.begin(), arrived.end() + std::min<std::size_t>(piece_bytes, text.end() - arrived.end())};
    if (!reader.read_head(arrived)) continue;
    for (auto piece = reader.read_body(arrived); !piece.empty(); piece = reader.read_body(arrived)) body += piece;
  }
  reader.read_end(true);
  return reader.fault() ? std::string(reader.fault()->detail) : to_stored(reader.head()) + body;
}

std::string read_with_line(std::string_view line) {
  const auto text = concat("GET / HTTP/1.1\r\nHost: a\r\n", line, "\r\n\r\n");
  return read_in_pieces(text, text.size());
}

TEST(Reader, GivesTheSameHoweverTheBytesArrive) {
  const std::string_view text =
      "\r\nPOST http://shop/a?b HTTP/1.1\r\nHost: x\r\nA:1\r\nConnection: b, keep-alive\r\nB: 2\r\nC: \t3 4 \r\nD:\r\n"
      "Transfer-Encoding: chunked\r\n\r\n2;x=y\r\nhe\r\n3\r\nllo\r\n0\r\nE: 5\r\n\r\n";
  for (std::size_t piece_bytes = 1; piece_bytes <= text.size(); ++piece_bytes) {
    EXPECT_EQ(read_in_pieces(text, piece_bytes), "POST /a?b HTTP/1.1\r\nHost: shop\r\nA: 1\r\nC: 3 4\r\nD: \r\nhello");
  }
}

TEST(Reader, TakesOnlyTheBytesThatHttpAllowsInAHeader) {
  const std::string_view in_token = "!#$%&'*+-.^_`|~";
  for (int number = 0; number < 256; ++number) {
    const std::string byte(1, static_cast<char>(number));
    const bool fits_value = (number >= ' ' && number != 0x7f) || number == '\t';
    const bool fits_name = is_alphanumeric(byte[0]) || in_token.find(byte) != std::string_view::npos || byte == ":";
    EXPECT_EQ(read_with_line(concat("A: x", byte, "y")).starts_with("GET"), fits_value) << number;
    EXPECT_EQ(read_with_line(concat("A: ", std::string(50, 'x'), byte, "y")).starts_with("GET"), fits_value) << number;
    EXPECT_EQ(read_with_line(concat("A", byte, "B: x")).starts_with("GET"), fits_name) << number;
  }
}

TEST(Reader, RefusesALineThatCouldHideAHeader) {
  EXPECT_EQ(read_with_line("A: 1\r\n Content-Length: 5"), "A header is folded over several lines.");
  for (const auto* line :
       {"A: 1\nContent-Length: 5", "A: 1\rContent-Length: 5", "Content-Length : 5", ": 5", "A", "\n"}) {
    EXPECT_FALSE(read_with_line(line).starts_with("GET")) << line;
  }
}

TEST(Heads, CanBeMovedAndChanged) {
  RequestHead head{"POST", "/a?b=1", "shop", {{"A", "1"}, {"b", "2"}, {"a", "3"}}};
  auto moved = std::move(head);
  for (int i = 0; i < 100; ++i) moved.headers.add("Filler", i, "-", std::string(i, 'x'));
  moved.headers.remove("FILLER");
  EXPECT_EQ(moved.headers.find("a").count, 2);
  const auto stored = to_stored(moved);
  EXPECT_EQ(stored, "POST /a?b=1 HTTP/1.1\r\nHost: shop\r\nA: 1\r\nb: 2\r\na: 3\r\n");
  EXPECT_EQ(to_stored(request_from_stored(stored)), stored);
}

}  // namespace
}  // namespace semel::http
