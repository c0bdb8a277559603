#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace semel {

using Sha256 = std::array<char, 32>;

/// Of the parts, one after the other.
Sha256 sha256(std::initializer_list<std::string_view> parts);
/// The same, of `count` parts that `part` gives by their index.
Sha256 sha256(std::size_t count, const std::function<std::string_view(std::size_t)>& part);

template <std::size_t size>
std::string_view bytes_of(const std::array<char, size>& digest) {
  return {digest.data(), size};
}

enum class Hash : std::uint8_t { sha1, sha256, sha512 };

/// Of the parts, one after the other.
std::string hmac(Hash hash, std::string_view key, std::initializer_list<std::string_view> parts);

/// In a time that tells nothing of where they differ.
bool secrets_equal(std::string_view a, std::string_view b);

std::string to_base64(std::string_view bytes);
std::optional<std::string> from_base64(std::string_view text);

std::int64_t random_number();

/// From the system's secure source.
void fill_random(std::span<std::byte> out);

}  // namespace semel
