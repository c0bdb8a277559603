#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "semel/limiter.hpp"
#include "semel/llm.hpp"

namespace semel {

namespace counters {
struct Bucket;
struct BudgetState;
}  // namespace counters

/// A provider's limits for one pool of models. Each list has up to two rates, such as a minute's and a day's, of which
/// only `quota` and `window` count.
struct BudgetLimits {
  LlmProvider provider = LlmProvider::openai;
  std::vector<Limit> requests{};
  /// OpenAI's.
  std::vector<Limit> tokens{};
  /// Anthropic's.
  std::vector<Limit> input_tokens{};
  std::vector<Limit> output_tokens{};
  /// How much of the shortest window may be used at once; zero for all of it.
  Duration burst{};

  Result<> validate(bool shared = false) const;
};

/// Keeps all its callers inside those limits, and with `options.store`, all the processes that use its name.
/// Thread-safe. Limits that do not validate throw std::invalid_argument.
class Budget {
 public:
  /// How many charges a reservation can add to an admission.
  static constexpr std::size_t max_charges = 9;

  /// With `previous`, it goes on from what that has used and learned.
  explicit Budget(const BudgetLimits& limits, const LimiterOptions& options = {}, const Budget* previous = nullptr);
  ~Budget();
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;

  struct Balance {
    /// Such as "tokens/1min".
    std::string rate;
    std::int64_t capacity = 0;
    std::int64_t remaining = 0;
  };
  /// With a store, it blocks.
  std::vector<Balance> balances() const;

 private:
  friend class Reservation;
  std::unique_ptr<counters::BudgetState> state_;
};

/// One call's share of a budget. It adds its charges to an admission, which queues first come, first served. Both have
/// to outlive it. No method blocks, and one thread at a time may call.
class Reservation {
 public:
  /// Before the admission's first `poll` or `wait`.
  Reservation(Budget& budget, LlmCall call, Admission& admission, Duration max_wait = std::chrono::seconds{60});

  /// Once it is admitted, and just before the call is sent.
  void begin();
  /// The call certainly never reached the provider, so all is given back.
  void cancel();

  /// With the reply's head. The provider's figures can lower the balance, and its 429 pauses the budget.
  void observe(int status, const std::function<std::string_view(std::string_view name)>& header);
  /// As often as more is known. Whatever is never settled stays reserved.
  void settle(const LlmUsage& usage);

 private:
  struct Share {
    counters::Bucket* bucket = nullptr;
    std::size_t charge = 0;
    std::int64_t wanted = 0;
    std::int64_t charged = 0;
  };

  void correct(const Share& share, std::int64_t provider_has);

  counters::BudgetState& budget_;
  LlmCall call_;
  const Admission& admission_;
  Time began_at_;
  std::vector<Share> shares_;
};

}  // namespace semel
