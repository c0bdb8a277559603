#pragma once

#include "gateway/buffer_share.hpp"
#include "gateway/request.hpp"
#include "http/relay.hpp"

namespace semel::gateway {

/// Follows one call to an LLM, from its body to the usage in its reply, and settles its budget and its token quotas.
/// The request and its admission have to outlive it.
class Metering final : public http::BodyFilter {
 public:
  /// Null for any other request.
  static std::unique_ptr<Metering> of(Request& request);

  Metering(Request& request, LlmProvider provider, std::string_view endpoint);
  /// A call that was never sent is given back, and one whose usage never came keeps its reservation.
  ~Metering() override;
  Metering(const Metering&) = delete;
  Metering& operator=(const Metering&) = delete;

  LlmProvider provider() const { return provider_; }

  http::Task<Refusal> read_call();
  /// A limit that counts tokens, which the admission charges one.
  void add_quota(Limiter& limiter, std::string_view key) { quotas_.emplace_back(&limiter, key); }
  /// After the limits' charges.
  void add_budget(Admission& admission);
  const PlannedBudget* budget() const { return budget_; }
  void end_wait(Admission::Status status);

  void begin_sending();
  void take_head(const http::Head& reply);
  /// The reply loses bytes on its way, so its length no longer holds.
  bool rewrites_reply() const { return reader_ && hides_usage_; }
  std::string_view filter(std::string_view piece) override;

 private:
  Duration patience() const;
  std::int64_t guess_usage() const;
  void settle_quotas(std::int64_t tokens);

  Request& request_;
  LlmProvider provider_;
  std::string_view endpoint_;
  BufferShare share_;
  std::string body_;
  LlmCall call_;
  const PlannedBudget* budget_ = nullptr;
  std::optional<Reservation> reservation_;
  std::vector<std::pair<Limiter*, std::string>> quotas_;
  std::optional<UsageReader> reader_;
  Time queued_at_;
  std::int64_t request_bytes_ = 0;
  std::int64_t reply_bytes_ = 0;
  bool reply_streams_ = false;
  bool hides_usage_ = false;
  bool admitted_ = false;
  bool sent_ = false;
  bool input_settled_ = false;
};

}  // namespace semel::gateway
