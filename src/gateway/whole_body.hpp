#pragma once

#include "gateway/buffer_share.hpp"
#include "gateway/request.hpp"

namespace semel::gateway {

/// Reads the request's body into memory, up to `most` bytes and within the budget for all such bodies.
http::Task<Refusal> read_whole_body(http::Exchange& exchange, std::size_t most, BufferShare& share, std::string& body);

Problem too_much_buffered();

/// Awaits work whose time grows with a body. For a large one it runs on another thread, so that the loop's other
/// requests go on.
template <class Work>
class [[nodiscard]] Examination : public http::Aside<Work> {
 public:
  Examination(const Request& request, std::string_view body, const Work& work)
      : http::Aside<Work>(request.services.loop, work), is_small_(body.size() <= max_bytes_on_loop) {}

  bool await_ready() const {
    if (is_small_) this->work()();
    return is_small_;
  }

 private:
  /// About a millisecond of parsing.
  static constexpr std::size_t max_bytes_on_loop = std::size_t{256} << 10;

  bool is_small_;
};

}  // namespace semel::gateway
