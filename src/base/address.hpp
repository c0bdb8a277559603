#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "semel/result.hpp"

namespace semel {

/// An IP address. IPv4 is held in its IPv6-mapped form, so both spellings of one client are equal.
struct Address {
  std::array<unsigned char, 16> bytes{};

  static std::optional<Address> parse(std::string_view text);

  bool is_v4() const;
  /// Loopback, or in a range that the Internet does not route.
  bool is_private() const;
  /// With all but the first `bits` of the 128 cleared.
  Address masked(int bits) const;
  /// An IPv6 subscriber is given a whole /56 to choose addresses from, and counts as one client.
  Address subscriber() const { return is_v4() ? *this : masked(56); }
  std::string text() const;

  bool operator==(const Address&) const = default;
};

struct Network {
  Address first;
  /// Counted in the IPv6 form.
  int bits = 0;

  /// "10.0.0.0/8", "fd00::/8", or one address.
  static Result<Network> parse(std::string_view text);
};

bool contains(std::span<const Network> networks, const Address& address);

struct HostPort {
  /// A name or an address, without brackets.
  std::string host;
  std::uint16_t port = 0;

  /// "127.0.0.1:8080", "[::1]:8080", "localhost:8080", or ":8080" for every IPv4 address.
  static Result<HostPort> parse(std::string_view text);
  std::string text() const;

  bool operator==(const HostPort&) const = default;
};

}  // namespace semel
