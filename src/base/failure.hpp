#pragma once

#include <stdexcept>
#include <string>
#include <type_traits>

#include "semel/result.hpp"

namespace semel {

/// An Error in flight, for blocking code in which any of many steps can fail. It is the only exception that Semel
/// catches: `guarded` turns it back into a Result, before it can reach a user or an event loop.
class Failure : public std::runtime_error {
 public:
  explicit Failure(const std::string& message, Error::Kind kind = Error::Kind::failed)
      : std::runtime_error(message), kind_(kind) {}

  Error::Kind kind() const { return kind_; }
  /// Another connection held a lock for too long.
  bool busy() const { return kind_ == Error::Kind::conflict; }
  Error error() const { return {what(), kind_}; }

 private:
  Error::Kind kind_;
};

/// For an argument that is wrong.
[[noreturn]] inline void refuse(const std::string& message) { throw Failure(message, Error::Kind::invalid); }

/// The value, or the error thrown.
template <class T>
T or_throw(Result<T> result) {
  if (!result) throw Failure(result.error().message, result.error().kind);
  return std::move(*result);
}

template <class Work>
auto guarded(const Work& work) {
  using Value = decltype(work());
  using Guarded = Result<std::conditional_t<std::is_void_v<Value>, std::monostate, Value>>;
  try {
    if constexpr (std::is_void_v<Value>) {
      work();
      return Guarded();
    } else {
      return Guarded(work());
    }
  } catch (const Failure& failure) {
    return Guarded(failure.error());
  }
}

}  // namespace semel
