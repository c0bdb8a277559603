#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "http/head.hpp"

namespace semel::http::http1 {

/// How a body's end is marked.
enum class Framing : std::uint8_t { no_body, length, chunked, until_close };

/// "Name: value\r\n" for each.
void write_headers(std::string& out, const Headers& headers);

// These two write all of a head but the headers for the connection and the framing, and the empty line.
void begin_head(std::string& out, const RequestHead& head);
void begin_head(std::string& out, const ResponseHead& head);
/// Writes the framing header, if any, and the empty line.
void end_head(std::string& out, Framing framing, std::optional<std::uint64_t> length);

void begin_chunk(std::string& out, std::size_t size);
inline constexpr std::string_view chunk_end = "\r\n";
inline constexpr std::string_view last_chunk = "0\r\n\r\n";

inline constexpr std::string_view websocket_headers = "Connection: Upgrade\r\nUpgrade: websocket\r\n";

}  // namespace semel::http::http1
