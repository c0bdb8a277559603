#include "gateway/metering.hpp"

#include <fnmatch.h>

#include "base/units.hpp"
#include "gateway/whole_body.hpp"
#include "rules/llm.hpp"

namespace semel::gateway {
namespace {

/// Above what either provider takes.
constexpr std::size_t max_call_bytes = std::size_t{64} << 20;

constexpr std::array<std::string_view, 4> endpoints{"completions", "responses", "embeddings", "messages"};

bool serves(const config::BudgetSettings& budget, const std::string& model) {
  const auto matches = [&](const std::string& pattern) {
    return fnmatch(pattern.c_str(), model.c_str(), FNM_CASEFOLD) == 0;
  };
  return budget.models.empty() || model.empty() || std::ranges::any_of(budget.models, matches);
}

}  // namespace

std::unique_ptr<Metering> Metering::of(Request& request) {
  if (!request.route_settings().meters_calls || request.head.method != "POST") return nullptr;
  const auto path = lowered(percent_decoded(request.head.path()));
  std::string_view last;
  bool in_threads = false;
  for (std::string_view rest = path; !rest.empty();) {
    auto segment = cut(rest, '/');
    segment = cut(segment, ';');
    if (!segment.empty() && segment != ".") last = segment;
    in_threads = in_threads || segment == "threads";
  }
  const auto* endpoint = std::ranges::find(endpoints, last);
  if (endpoint == endpoints.end() || in_threads) return nullptr;
  return std::make_unique<Metering>(request, last == "messages" ? LlmProvider::anthropic : LlmProvider::openai,
                                    *endpoint);
}

Metering::Metering(Request& request, LlmProvider provider, std::string_view endpoint)
    : request_(request),
      provider_(provider),
      endpoint_(endpoint),
      share_(request.services.clients.capacity(), request.caller) {
  request.metering = this;
}

Metering::~Metering() {
  request_.metering = nullptr;
  request_.whole_body = nullptr;
  if (!admitted_) return;
  if (!sent_ && reservation_) reservation_->cancel();
  if (!sent_) return;
  if (budget_ != nullptr && reader_) {
    const auto output = reader_->usage().output.value_or(0);
    budget_->counts.input_tokens.add(reader_->usage().total() - output);
    budget_->counts.output_tokens.add(output);
  }
  settle_quotas(std::max(reader_ ? reader_->usage().total() : 0, guess_usage()));
}

// Neither dropping a call before its usage, nor a body that only the provider can read, is a way round a quota.
std::int64_t Metering::guess_usage() const {
  const bool understood = !call_.model.empty();
  const auto cap = understood ? call_.max_output : std::nullopt;
  // An event spends about 50 bytes or more on each token.
  const auto by_size = 1'024 + (reply_bytes_ / (reply_streams_ ? 50 : 4));
  const auto output = reply_streams_ ? std::min(by_size, cap.value_or(by_size)) : cap.value_or(by_size);
  return ((understood ? call_.characters : request_bytes_) / 4) + output;
}

http::Task<Refusal> Metering::read_call() {
  auto refusal = co_await read_whole_body(request_.exchange, max_call_bytes, share_, body_);
  if (refusal) co_return std::move(refusal);
  const auto read = [this] { call_ = LlmCall::read(body_); };
  co_await Examination(request_, body_, read);
  request_.whole_body = &body_;
  request_bytes_ = std::ssize(body_);
  if (endpoint_ == "embeddings") call_.max_output = 0;
  for (const auto index : request_.route_settings().budgets) {
    const auto& each = request_.plan->budgets[index];
    if (budget_ == nullptr && each.settings.limits.provider == provider_ && serves(each.settings, call_.model))
      budget_ = &each;
  }
  co_return std::nullopt;
}

/// There is no use in queueing past the time at which the SDK gives up.
Duration Metering::patience() const {
  auto most = budget_->settings.max_wait;
  for (const auto* name : {"X-Stainless-Timeout", "X-Stainless-Read-Timeout"}) {
    const auto value = request_.head.find(name).value;
    if (value.empty()) continue;
    if (const auto timeout = parse_duration(concat(value, "s")); timeout && *timeout > Duration::zero())
      most = std::min(most, *timeout * 9 / 10);
  }
  return most;
}

void Metering::add_budget(Admission& admission) {
  if (budget_ == nullptr) return;
  budget_->counts.waiting.add();
  queued_at_ = steady_clock().now();
  // The provider will refuse a call with no model, and count only the request. A budget for every model may stand in
  // front of a server that has the model in its URL.
  const bool only_a_request = call_.model.empty() && !budget_->settings.models.empty();
  reservation_.emplace(*budget_->budget, only_a_request ? LlmCall{.max_output = 0} : call_, admission, patience());
}

void Metering::end_wait(Admission::Status status) {
  const bool admitted = status == Admission::Status::admitted;
  if (budget_ != nullptr) {
    budget_->counts.waiting.add(-1);
    budget_->counts.waits.observe(steady_clock().now() - queued_at_);
    if (status != Admission::Status::waiting) (admitted ? budget_->counts.admitted : budget_->counts.refused).add();
  }
  admitted_ = admitted;
  if (!admitted) return;
  if (reservation_) reservation_->begin();
  hides_usage_ = !quotas_.empty() && endpoint_ == "completions" && call_.streams && !call_.asks_for_usage;
  if (hides_usage_) rules::ask_for_usage(body_, call_);
}

void Metering::begin_sending() {
  sent_ = true;
  // The upstream's stream counts the body from here on.
  share_.release();
}

void Metering::take_head(const http::Head& reply) {
  if (reservation_) reservation_->observe(reply.status, [&](std::string_view name) { return reply.find(name).value; });
  if (budget_ != nullptr && reply.status == 429) budget_->counts.provider_refused.add();
  // A refusal has used no tokens of the caller's.
  if (reply.status / 100 != 2) return quotas_.clear();
  const auto coding = reply.find("Content-Encoding").value;
  if (!coding.empty() && !iequals(coding, "identity")) return;
  reply_streams_ = iequals(rules::media_type(reply.find("Content-Type").value), "text/event-stream");
  hides_usage_ = hides_usage_ && reply_streams_;
  const auto stream_form = hides_usage_ ? UsageReader::Form::events_without_usage : UsageReader::Form::events;
  reader_.emplace(reply_streams_ ? stream_form : UsageReader::Form::json);
}

std::string_view Metering::filter(std::string_view piece) {
  reply_bytes_ += std::ssize(piece);
  if (!reader_) return piece;
  const auto passed = reader_->read(piece);
  const auto& usage = reader_->usage();
  // Anthropic tells the input at the start of a stream, and others may be waiting for what was reserved too much.
  const bool has_news = usage.final || (usage.input && !std::exchange(input_settled_, true));
  if (has_news && reservation_) reservation_->settle(usage);
  if (usage.final) settle_quotas(usage.total());
  return passed;
}

void Metering::settle_quotas(std::int64_t tokens) {
  for (const auto& [limiter, key] : std::exchange(quotas_, {}))
    limiter->adjust(key, std::max<std::int64_t>(0, tokens - 1));
}

}  // namespace semel::gateway
