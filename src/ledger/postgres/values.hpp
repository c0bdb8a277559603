#pragma once

// Parameters in libpq's binary format, which needs no escaping and no parsing.

#include <boost/endian/conversion.hpp>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "rules/keys.hpp"
#include "semel/clock.hpp"

namespace semel::ledger::postgres {

struct Bytes {
  std::string_view data;
};

/// The OIDs of a built-in type and of its array. They never change.
struct Type {
  unsigned alone = 0;
  unsigned array = 0;
};

/// Where timestamps count from.
inline constexpr Time epoch_2000{std::chrono::seconds{946'684'800}};

template <class Number>
void put_number(std::string& out, Number number) {
  boost::endian::native_to_big_inplace(number);
  out.append(reinterpret_cast<const char*>(&number), sizeof number);
}

// Each appends a value, and gives its type.
inline Type put(std::string& out, bool flag) {
  return put_number(out, static_cast<std::uint8_t>(flag)), Type{16, 1000};
}
inline Type put(std::string& out, int number) { return put_number(out, number), Type{23, 1007}; }
inline Type put(std::string& out, std::int64_t number) { return put_number(out, number), Type{20, 1016}; }
inline Type put(std::string& out, std::string_view text) { return out += text, Type{25, 1009}; }
inline Type put(std::string& out, Bytes bytes) { return out += bytes.data, Type{17, 1001}; }
inline Type put(std::string& out, const rules::KeyDigest& uuid) {
  return out.append(uuid.data(), uuid.size()), Type{2950, 2951};
}
inline Type put(std::string& out, Time time) { return put_number(out, (time - epoch_2000).count()), Type{1184, 1185}; }
inline Type put(std::string& out, Duration duration) {
  put_number(out, duration.count());
  // No days and no months.
  put_number(out, std::int64_t{0});
  return {1186, 1187};
}
Type put(std::string& out, const char* text) = delete;

struct Value {
  std::string bytes;
  unsigned type = 0;
  bool null = false;

  Value() = default;
  template <class T>
    requires requires(std::string& out, const T& value) { put(out, value); }
  Value(const T& value) : type(put(bytes, value).alone) {}
  template <class T>
  Value(const std::optional<T>& value) : type(put(bytes, value.value_or(T{})).alone), null(!value) {}
};

/// An array of what `part` gives for each item.
template <class Items, class Part>
Value array_of(const Items& items, const Part& part) {
  using Element = std::remove_cvref_t<std::invoke_result_t<Part, decltype(*items.begin())>>;
  Value array;
  auto& out = array.bytes;
  const Type type = put(out, Element{});
  array.type = type.array;
  out.clear();
  // Dimensions, NULLs, element type, length and first index.
  for (const std::size_t field : {1UL, 0UL, std::size_t{type.alone}, std::size(items), 1UL}) {
    put_number(out, static_cast<std::int32_t>(field));
  }
  for (const auto& item : items) {
    const auto length_at = out.size();
    out.append(4, 0);
    put(out, std::invoke(part, item));
    boost::endian::store_big_s32(reinterpret_cast<unsigned char*>(&out[length_at]),
                                 static_cast<std::int32_t>(out.size() - length_at - 4));
  }
  return array;
}

}  // namespace semel::ledger::postgres
