#pragma once

#include "gateway/request.hpp"

namespace semel::gateway {

/// The phases of a call to an LLM, from its body to the usage in its response. They settle its budget and its token
/// quotas. For any other request, each of them does nothing.
class Metering {
 public:
  explicit Metering(Request& request);
  ~Metering();
  Metering(const Metering&) = delete;
  Metering& operator=(const Metering&) = delete;

  /// Finds out whether the request is such a call, and reads its model and its size.
  io::Task<Refusal> read_call();
  /// Adds the budget's charges, after those of the limits.
  void reserve_tokens();
  /// The request has been admitted, and goes on to the upstream.
  void begin();
  /// The request has ended, in whatever phase. A call that was never sent is given back, and one whose usage never came
  /// keeps its reservation.
  void settle();

 private:
  class Call;

  Request& request_;
  std::unique_ptr<Call> call_;
};

}  // namespace semel::gateway
