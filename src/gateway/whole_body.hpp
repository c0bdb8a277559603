#pragma once

#include "gateway/buffer_budget.hpp"
#include "gateway/request.hpp"

namespace semel::gateway {

/// Reads the request's body into memory, up to `most` bytes and within the budget for all such bodies.
http::Task<Refusal> read_whole_body(http::Exchange& exchange, std::size_t most, BufferShare& share, std::string& body);

Problem too_much_buffered();

/// Awaits work whose time grows with a body. For a large one it runs on another thread, so that the loop's other
/// requests go on.
template <class Work>
class [[nodiscard]] Examination : public std::suspend_always {
 public:
  Examination(const Request& request, std::string_view body, const Work& work)
      : loop_(request.services.loop), is_small_(body.size() <= max_bytes_on_loop), work_(work) {}

  bool await_ready() const {
    if (is_small_) work_();
    return is_small_;
  }
  void await_suspend(std::coroutine_handle<> waiter) const { loop_.run_aside(std::cref(work_), waiter); }

 private:
  /// About a millisecond of parsing.
  static constexpr std::size_t max_bytes_on_loop = std::size_t{256} << 10;

  http::Loop& loop_;
  bool is_small_;
  const Work& work_;
};

}  // namespace semel::gateway
