#include "semel/budget.hpp"

#include <atomic>
#include <deque>

#include "base/text.hpp"
#include "base/units.hpp"
#include "rules/llm.hpp"

namespace semel {

/// One rate of the provider's.
struct counters::Bucket {
  rules::Meter meter = rules::Meter::requests;
  std::string name;
  /// As the provider has it.
  Limit stated;
  Limit kept;
  std::shared_ptr<Limiter> balance;
  /// Counts what the provider's headers have taken off the balance, so that replies which tell of the same shortfall,
  /// on any instance, take it once. Only for the rate that the headers are about.
  std::shared_ptr<Limiter> corrections;
  /// Until when someone else is taken to be using the account too.
  std::atomic<Time> shared_until{};
  std::atomic<int> shortfalls_in_a_row{0};
};

struct counters::BudgetState {
  LlmProvider provider = LlmProvider::openai;
  const Clock* clock = nullptr;
  std::deque<Bucket> buckets;
  std::atomic<std::int64_t> usual_output{512};
};

namespace {

using counters::Bucket;
using rules::Meter;

constexpr std::array<std::string_view, rules::meter_count> meter_names{"requests", "tokens", "input_tokens",
                                                                       "output_tokens"};
constexpr Duration usual_pause = std::chrono::seconds{1};
constexpr Duration longest_provider_pause = std::chrono::seconds{60};

std::array<const std::vector<Limit>*, rules::meter_count> rates_of(const BudgetLimits& limits) {
  return {&limits.requests, &limits.tokens, &limits.input_tokens, &limits.output_tokens};
}

std::int64_t refill_in(const Limit& limit, Duration time) {
  return static_cast<std::int64_t>(static_cast<__int128_t>(limit.quota) * time.count() / limit.window.count());
}

/// Calls reach the provider a little later and in a slightly different order. So the rate is 1% lower, and a second's
/// refill, or a twentieth of the quota if that is less, stays unused.
Limit kept_inside(const Limit& stated, Duration burst) {
  const auto most = burst > Duration::zero() ? std::min(stated.quota, refill_in(stated, burst)) : stated.quota;
  const auto margin = std::min(most / 20, refill_in(stated, std::chrono::seconds{1}));
  return Limit::gcra(stated.quota, stated.window + stated.window / 100, std::max<std::int64_t>(1, most - margin));
}

bool is_shortest(const Limit& rate, const std::vector<Limit>& rates) {
  return rate.window == std::ranges::min(rates, {}, &Limit::window).window;
}

void go_on_from(const counters::BudgetState& previous, Bucket& bucket) {
  const auto old = std::ranges::find(previous.buckets, bucket.name, &Bucket::name);
  if (old == previous.buckets.end()) return;
  bucket.balance = old->balance;
  bucket.corrections = old->corrections;
  bucket.shared_until = old->shared_until.load();
}

Duration pause_asked_for(const std::function<std::string_view(std::string_view)>& header) {
  for (const auto& [name, unit] : {std::pair("retry-after-ms", "ms"), std::pair("retry-after", "s")}) {
    if (const auto pause = parse_duration(concat(header(name), unit))) return std::min(*pause, longest_provider_pause);
  }
  return usual_pause;
}

}  // namespace

Result<> BudgetLimits::validate(bool shared) const {
  const bool openai = provider == LlmProvider::openai;
  if (openai ? !input_tokens.empty() || !output_tokens.empty() : !tokens.empty()) {
    return Error{"openai has requests and tokens; anthropic has requests, input_tokens and output_tokens"};
  }
  if (std::ranges::all_of(rates_of(*this), &std::vector<Limit>::empty)) return Error{"it needs at least one rate"};
  for (const auto* rates : rates_of(*this)) {
    if (rates->size() > 2 || (rates->size() == 2 && rates->front().window == rates->back().window)) {
      return Error{"each kind has at most two rates, with different periods"};
    }
    for (const auto& rate : *rates) {
      if (rate.quota < 1 || rate.window <= Duration::zero()) return Error{"a rate must be above zero"};
      if (auto valid = kept_inside(rate, {}).validate(shared); !valid) return valid;
    }
  }
  return {};
}

Budget::Budget(const BudgetLimits& limits, const LimiterOptions& options, const Budget* previous)
    : state_(std::make_unique<counters::BudgetState>(limits.provider,
                                                     options.clock != nullptr ? options.clock : &steady_clock())) {
  if (const auto valid = limits.validate(options.store != nullptr); !valid) {
    throw std::invalid_argument("semel: " + valid.error().message);
  }
  if (previous != nullptr) state_->usual_output = previous->state_->usual_output.load();
  const auto updated = [&](std::shared_ptr<Limiter> limiter, const Limit& limit, const std::string& name) {
    auto own = options;
    own.name = concat("budget/", options.name, "/", name);
    own.max_memory = 65'536;
    if (!limiter) return std::make_shared<Limiter>(limit, own);
    limiter->set_limit(limit, own);
    return limiter;
  };
  const auto tally = Limit::fixed(Limit::max_quota, std::chrono::hours{1});
  for (std::size_t meter = 0; meter < rules::meter_count; ++meter) {
    const auto& rates = *rates_of(limits).at(meter);
    for (const auto& rate : rates) {
      const bool shortest = is_shortest(rate, rates);
      auto& bucket = state_->buckets.emplace_back(static_cast<Meter>(meter),
                                                  concat(meter_names.at(meter), "/", format_duration(rate.window)),
                                                  rate, kept_inside(rate, shortest ? limits.burst : Duration{}));
      if (previous != nullptr) go_on_from(*previous->state_, bucket);
      bucket.balance = updated(bucket.balance, bucket.kept, bucket.name);
      bucket.corrections = shortest ? updated(bucket.corrections, tally, bucket.name + "/corrections") : nullptr;
    }
  }
}

Budget::~Budget() = default;

std::vector<Budget::Balance> Budget::balances() const {
  std::vector<Balance> all;
  for (const auto& bucket : state_->buckets) {
    all.push_back({bucket.name, bucket.kept.capacity(), bucket.balance->remaining("")});
  }
  return all;
}

Reservation::Reservation(Budget& budget, LlmCall call, Admission& admission, Duration max_wait)
    : budget_(*budget.state_), call_(std::move(call)), admission_(admission) {
  shares_.reserve(budget_.buckets.size());
  for (auto& bucket : budget_.buckets) {
    const auto capacity = bucket.kept.capacity();
    const auto guess = std::clamp<std::int64_t>(2 * budget_.usual_output, 1, std::max<std::int64_t>(1, capacity / 4));
    const auto [reserved, certain] = rules::estimate(bucket.meter, call_, guess);
    // A call that the provider takes, but that is larger than the bucket, waits for a full one and overdraws it.
    const auto wanted = std::min(reserved, bucket.stated.quota);
    const auto cost = certain > bucket.stated.quota ? certain : std::min(wanted, capacity);
    shares_.push_back({&bucket, admission.size(), wanted, cost});
    admission.add({.limiter = *bucket.balance,
                   .key = "",
                   .cost = cost,
                   .max_wait = max_wait,
                   .books_ahead = true,
                   .least_cost = certain});
    if (bucket.corrections) admission.add({.limiter = *bucket.corrections, .key = "", .cost = 0, .shadow = true});
  }
}

void Reservation::begin() {
  began_at_ = budget_.clock->now();
  for (auto& share : shares_) {
    share.bucket->balance->adjust("", share.wanted - std::exchange(share.charged, share.wanted));
  }
}

void Reservation::cancel() {
  for (auto& share : shares_) share.bucket->balance->adjust("", -std::exchange(share.charged, 0));
}

void Reservation::settle(const LlmUsage& usage) {
  for (auto& share : shares_) {
    const auto real = rules::charged(share.bucket->meter, call_, usage).value_or(share.charged);
    share.bucket->balance->adjust("", real - std::exchange(share.charged, real));
  }
  if (usage.final && usage.output) budget_.usual_output = ((budget_.usual_output * 7) + *usage.output) / 8;
}

void Reservation::observe(int status, const std::function<std::string_view(std::string_view)>& header) {
  if (status == 429) {
    const auto& first = budget_.buckets.front();
    first.balance->lower_to("", -refill_in(first.kept, pause_asked_for(header)));
    return;
  }
  for (const auto& share : shares_) {
    if (!share.bucket->corrections) continue;
    const auto left = to_integer(header(rules::remaining_header(budget_.provider, share.bucket->meter)));
    if (left && *left >= 0) correct(share, std::min(*left, Limit::max_quota));
  }
}

// The provider's figure is as old as the call, so it is compared with the balance at the call's admission.
void Reservation::correct(const Share& share, std::int64_t provider_has) {
  auto& bucket = *share.bucket;
  const auto quota = bucket.stated.quota;
  const auto margin = quota - kept_inside(bucket.stated, {}).capacity();
  const bool rounded = budget_.provider == LlmProvider::anthropic && bucket.meter != Meter::requests;
  auto shortfall = admission_.decision(share.charge).remaining + margin - provider_has - (rounded ? 500 : 1);

  // What others use is learned late, so while there are others, a fifth of the bucket is left to them.
  const Time now = budget_.clock->now();
  const bool with_others = now < bucket.shared_until.load();
  if (shortfall + (with_others ? quota / 5 : 0) <= margin / 2) {
    bucket.shortfalls_in_a_row = 0;
    return;
  }
  // A call that was overtaken on its way shows a shortfall too, but the next one does not. Until it is sure, only what
  // the provider can have by now counts.
  if (!with_others && ++bucket.shortfalls_in_a_row < 3) {
    bucket.balance->lower_to("", provider_has + (rounded ? 500 : 1) + refill_in(bucket.stated, now - began_at_));
    return;
  }
  bucket.shortfalls_in_a_row = 0;
  bucket.shared_until = now + bucket.stated.window;
  shortfall += quota / 5;

  const auto corrected_then = admission_.decision(share.charge + 1).remaining;
  bucket.corrections->lower_to(
      "", corrected_then - shortfall,
      [&balance = *bucket.balance, shortfall](std::int64_t more) { balance.adjust("", std::min(more, shortfall)); });
}

}  // namespace semel
