#pragma once

#include <array>
#include <initializer_list>
#include <span>
#include <string_view>

namespace semel {

using Sha256 = std::array<char, 32>;

/// Of the parts, one after the other.
Sha256 sha256(std::initializer_list<std::string_view> parts);

template <std::size_t size>
std::string_view bytes_of(const std::array<char, size>& digest) {
  return {digest.data(), size};
}

/// From the system's secure source.
void fill_random(std::span<std::byte> out);

}  // namespace semel
