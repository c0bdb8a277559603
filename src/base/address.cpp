#include "base/address.hpp"

#include <arpa/inet.h>

#include <algorithm>

#include "base/text.hpp"

namespace semel {
namespace {

constexpr std::array<unsigned char, 12> v4_prefix{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};

}  // namespace

std::optional<Address> Address::parse(std::string_view text) {
  const std::string terminated(text);
  Address address;
  if (inet_pton(AF_INET, terminated.c_str(), &address.bytes[v4_prefix.size()]) == 1) {
    std::ranges::copy(v4_prefix, address.bytes.begin());
    return address;
  }
  if (inet_pton(AF_INET6, terminated.c_str(), address.bytes.data()) == 1) return address;
  return std::nullopt;
}

bool Address::is_v4() const { return std::equal(v4_prefix.begin(), v4_prefix.end(), bytes.begin()); }

bool Address::is_private() const {
  static const std::array ranges{*Network::parse("127.0.0.0/8"),
                                 *Network::parse("10.0.0.0/8"),
                                 *Network::parse("172.16.0.0/12"),
                                 *Network::parse("192.168.0.0/16"),
                                 *Network::parse("100.64.0.0/10"),
                                 *Network::parse("fc00::/7"),
                                 *Network::parse("::1")};
  return contains(ranges, *this);
}

Address Address::masked(int bits) const {
  Address out = *this;
  for (auto& byte : out.bytes) {
    byte &= static_cast<unsigned char>(0xff00 >> std::clamp(bits, 0, 8));
    bits -= 8;
  }
  return out;
}

std::string Address::text() const {
  std::array<char, INET6_ADDRSTRLEN> out{};
  const bool v4 = is_v4();
  return inet_ntop(v4 ? AF_INET : AF_INET6, &bytes[v4 ? v4_prefix.size() : 0], out.data(), out.size());
}

Result<Network> Network::parse(std::string_view text) {
  auto rest = trim(text);
  const bool has_length = rest.find('/') != std::string_view::npos;
  const auto written = cut(rest, '/');
  const auto address = Address::parse(written);
  const std::int64_t most = written.find(':') == std::string_view::npos ? 32 : 128;
  const auto length = has_length ? to_integer(rest) : most;
  if (!address || !length || *length < 0 || *length > most) {
    return Error{concat("\"", printable(text), R"(" is not an address or a network such as "10.0.0.0/8")")};
  }
  const auto bits = static_cast<int>(*length + 128 - most);
  return Network{address->masked(bits), bits};
}

bool contains(std::span<const Network> networks, const Address& address) {
  return std::ranges::any_of(networks, [&](const Network& net) { return address.masked(net.bits) == net.first; });
}

Result<HostPort> HostPort::parse(std::string_view text) {
  const auto written = trim(text);
  const auto colon = written.rfind(':');
  const auto port = colon == std::string_view::npos ? std::nullopt : to_integer(written.substr(colon + 1));
  auto host = written.substr(0, colon);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  if (!port || *port < 0 || *port > 65'535 || (!bracketed && host.find_first_of(":/ ") != std::string_view::npos)) {
    return Error{concat("\"", printable(text), R"(" is not a host and port such as "127.0.0.1:8080" or "[::1]:8080")")};
  }
  return HostPort{std::string(host.empty() ? "0.0.0.0" : host), static_cast<std::uint16_t>(*port)};
}

std::string HostPort::text() const {
  return host.find(':') == std::string::npos ? concat(host, ":", port) : concat("[", host, "]:", port);
}

}  // namespace semel
