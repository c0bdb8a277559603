#include "io/dispatcher.hpp"

namespace semel::io {
namespace {

/// A coroutine may destroy any connection, which then leaves its list. So each step takes them from a list one by one.
Connection& move_first(auto& from, auto& to) {
  to.splice(to.end(), from, from.begin());
  return to.back();
}

}  // namespace

void Dispatcher::receive() {
  List<ReadyHook> waiting;
  List<ReadyHook> advanced;
  List<ReadyHook> notified;
  waiting.swap(ready_);
  while (!waiting.empty()) {
    std::size_t used = 0;
    while (!waiting.empty() && used < batch_bytes) {
      used += move_first(waiting, advanced).advance(std::span(buffers_->input).subspan(used));
    }
    while (!advanced.empty()) move_first(advanced, notified).notify_of_changes();
    while (!notified.empty()) {
      auto& connection = notified.front();
      notified.pop_front();
      connection.keep_input();
    }
  }
}

void Dispatcher::send() {
  while (!flushed_.empty()) {
    auto& connection = flushed_.front();
    flushed_.pop_front();
    connection.flush_now();
  }
}

}  // namespace semel::io
