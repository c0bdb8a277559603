#pragma once

#include <future>
#include <memory>

namespace semel {

/// Calls `start` with a function that any thread may give the answer to, and blocks until one has.
template <class T>
T await_answer(const auto& start) {
  // Shared, because the other thread may still be inside set_value when this returns.
  const auto answer = std::make_shared<std::promise<T>>();
  auto future = answer->get_future();
  start([answer](T value) { answer->set_value(std::move(value)); });
  return future.get();
}

}  // namespace semel
