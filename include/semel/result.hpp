#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <variant>

namespace semel {

/// A failure, in words that can be shown to a person. A refusal (limited, replayed) is a value, not an Error.
struct Error {
  enum class Kind : std::uint8_t {
    /// Nothing was changed.
    failed,
    /// The arguments were wrong, and nothing was changed.
    invalid,
    /// Another transaction was in the way. Nothing was changed, and running the whole transaction again can succeed.
    conflict,
    /// The connection was lost at the commit, so the change may or may not have been made.
    outcome_unknown,
  };

  std::string message;
  Kind kind = Kind::failed;
};

/// A value or an Error. Asking for the one that is not there throws std::bad_variant_access.
template <class T = std::monostate>
class [[nodiscard]] Result {
 public:
  Result() = default;
  Result(T value) : state_(std::move(value)) {}
  Result(Error error) : state_(std::move(error)) {}

  explicit operator bool() const { return state_.index() == 0; }
  T& operator*() { return std::get<0>(state_); }
  const T& operator*() const { return std::get<0>(state_); }
  T* operator->() { return &**this; }
  const T* operator->() const { return &**this; }
  const Error& error() const { return std::get<1>(state_); }

 private:
  std::variant<T, Error> state_;
};

}  // namespace semel
