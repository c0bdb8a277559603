// Holds each algorithm to a model that keeps every admission and finds times by trying them.

#include <array>

#include "counters.hpp"
#include "rules/algorithms.hpp"

namespace semel {
namespace {

class NaiveCounter {
 public:
  explicit NaiveCounter(const Limit& limit) : limit_(limit) {}

  void admit(Time at, std::int64_t cost) { admissions_.emplace_back(at, cost); }

  std::int64_t remaining(Time now) const {
    if (limit_.algorithm == Algorithm::gcra) return tokens_in_bucket(now);
    auto left = limit_.quota;
    for (const auto& [at, cost] : admissions_) {
      const bool same_window = at.time_since_epoch() / limit_.window == now.time_since_epoch() / limit_.window;
      if (limit_.algorithm == Algorithm::fixed ? same_window : now < at + limit_.window) left -= cost;
    }
    return left;
  }

 private:
  /// Counts a token as one window's microseconds, so that no fraction is lost.
  std::int64_t tokens_in_bucket(Time now) const {
    const auto token = limit_.window.count();
    auto level = limit_.capacity() * token;
    Time filled_at;
    const auto fill = [&](Time until) {
      level = std::min(limit_.capacity() * token, level + ((until - filled_at).count() * limit_.quota));
      filled_at = until;
    };
    for (const auto& [at, cost] : admissions_) {
      fill(at);
      level -= cost * token;
    }
    fill(now);
    return level / token;
  }

  Limit limit_;
  std::vector<std::pair<Time, std::int64_t>> admissions_;
};

void hold_to_model(Algorithm algorithm) {
  const Limit limit{algorithm, pick(1, 40), Duration{pick(1'000, 9'000)},
                    algorithm == Algorithm::gcra ? pick(0, 9) : 0};
  Limiter limiter(limit, on_store());
  std::array models{NaiveCounter(limit), NaiveCounter(limit)};
  Time now{1h};
  for (int step = 0; step < 100; ++step) {
    now += Duration{pick(0, pick(0, 20) == 0 ? 9'000 : 200)};
    const auto key = pick(0, 1);
    const auto cost = pick(0, 5) == 0 ? pick(0, limit.capacity() + 1) : 1;
    auto& model = models.at(key);
    const auto decision = limiter.acquire(std::to_string(key), now, cost);
    const auto first_has = [&](std::int64_t units, Duration after) {
      return model.remaining(now + after) >= units && model.remaining(now + after - 1us) < units;
    };

    RC_ASSERT(static_cast<bool>(decision) == (cost <= model.remaining(now)));
    RC_ASSERT((decision.verdict == Verdict::never_fits) == (cost > limit.capacity()));
    if (decision) model.admit(now, cost);
    RC_ASSERT(decision.remaining == model.remaining(now));
    if (decision.remaining < limit.capacity()) RC_ASSERT(first_has(decision.remaining + 1, decision.reset_after));
    if (decision.verdict != Verdict::refused) continue;
    RC_ASSERT(first_has(cost, decision.retry_after));
    if (pick(0, 3) == 0) now += decision.retry_after;
  }
}

RC_GTEST_PROP(LimiterModel, Sliding, ()) { hold_to_model(Algorithm::sliding); }
RC_GTEST_PROP(LimiterModel, Fixed, ()) { hold_to_model(Algorithm::fixed); }
RC_GTEST_PROP(LimiterModel, Gcra, ()) { hold_to_model(Algorithm::gcra); }
RC_GTEST_PROP(LimiterModel, Concurrent, ()) { hold_to_model(Algorithm::concurrent); }

RC_GTEST_PROP(LimiterModel, AFullTableNeverAdmitsMore, ()) {
  const HiddenLog hidden;
  const Limit limit{static_cast<Algorithm>(pick(0, 3)), pick(1, 60), 1s};
  Limiter limiter(limit, {.max_memory = static_cast<std::size_t>(pick(4'000, 12'000))});
  std::vector models(300, NaiveCounter(limit));
  Time now{1h};
  for (int step = 0; step < 2'000; ++step) {
    now += Duration{pick(0, pick(0, 200) == 0 ? 600'000 : 1'000)};
    // A few busy keys grow long logs, and the rest fill the table.
    const auto key = pick(0, pick(0, 1) == 0 ? 5 : 299);
    const auto cost = pick(1, 2);
    if (!limiter.acquire(std::to_string(key), now, cost)) continue;
    RC_ASSERT(cost <= models.at(key).remaining(now));
    models.at(key).admit(now, cost);
  }
}

RC_GTEST_PROP(LimiterModel, DividingByMultiplyingIsExact, ()) {
  const auto divisor = pick(1, std::int64_t{1} << pick(0, 50));
  const auto near = pick(0, std::int64_t{1} << pick(0, 62)) / divisor * divisor;
  for (const auto number : {near, near + 1, near + divisor - 1}) {
    RC_ASSERT(rules::Divisor(divisor).rounding_up(number) == (number + divisor - 1) / divisor);
  }
}

}  // namespace
}  // namespace semel
