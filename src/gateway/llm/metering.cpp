#include "gateway/llm/metering.hpp"

#include <fnmatch.h>

#include "base/units.hpp"
#include "gateway/phases.hpp"
#include "rules/llm.hpp"

namespace semel::gateway {
namespace {

/// Above what either provider takes.
constexpr std::size_t max_call_bytes = std::size_t{64} << 20;

constexpr std::array<std::string_view, 4> endpoints{"completions", "responses", "embeddings", "messages"};

/// Empty unless the request is a call that its route meters.
std::string_view metered_endpoint(const Request& request) {
  if (!request.route_settings().meters_calls || !request.head.is("POST") || request.is_forward_auth) return {};
  const auto path = lowered(percent_decoded(request.head.path()));
  std::string_view last;
  for (std::string_view rest = path; !rest.empty();) {
    auto segment = cut(rest, '/');
    segment = cut(segment, ';');
    if (segment == "threads") return {};
    if (!segment.empty() && segment != ".") last = segment;
  }
  const auto* endpoint = std::ranges::find(endpoints, last);
  return endpoint == endpoints.end() ? std::string_view() : *endpoint;
}

bool serves(const config::BudgetSettings& budget, const std::string& model) {
  const auto matches = [&](const std::string& pattern) {
    return fnmatch(pattern.c_str(), model.c_str(), FNM_CASEFOLD) == 0;
  };
  return budget.models.empty() || model.empty() || std::ranges::any_of(budget.models, matches);
}

const PlannedBudget* find_budget(const Request& request, const std::string& model) {
  for (const auto index : request.route_settings().budgets) {
    const auto& budget = request.plan->budgets[index];
    if (budget.settings.limits.provider == request.llm_provider && serves(budget.settings, model)) return &budget;
  }
  return nullptr;
}

/// There is no use in queueing past the time at which the SDK gives up.
Duration longest_wait(const Request& request, const PlannedBudget& budget) {
  auto longest = budget.settings.max_wait;
  for (const auto* name : {"X-Stainless-Timeout", "X-Stainless-Read-Timeout"}) {
    const auto value = request.head.headers.get(name);
    if (value.empty()) continue;
    const auto timeout = parse_duration(concat(value, "s"));
    if (timeout && *timeout > Duration::zero()) longest = std::min(longest, *timeout * 9 / 10);
  }
  return longest;
}

}  // namespace

class Metering::Call final : public Filter {
 public:
  Call(Request& request, std::string_view endpoint) : request_(request), endpoint_(endpoint) {}

  io::Task<Refusal> read() {
    if (auto refusal = co_await hold_body(request_, max_call_bytes)) co_return std::move(refusal);
    const auto parse = [this] { call_ = LlmCall::read(request_.body->bytes); };
    co_await work_on_body(request_, parse);
    request_bytes_ = std::ssize(request_.body->bytes);
    if (endpoint_ == "embeddings") call_.max_output = 0;
    budget_ = find_budget(request_, call_.model);
    co_return std::nullopt;
  }

  void reserve_tokens() {
    if (budget_ == nullptr) return;
    budget_->counts.waiting.add();
    queued_at_ = request_.services.loop.now();
    // The provider will refuse a call with no model, and count only the request. A budget for every model may stand in
    // front of a server that has the model in its URL.
    const bool is_only_a_request = call_.model.empty() && !budget_->settings.models.empty();
    request_.charges.budget_name = budget_->settings.name;
    reservation_.emplace(*budget_->budget, is_only_a_request ? LlmCall{.max_output = 0} : call_,
                         request_.charges.admission, longest_wait(request_, *budget_));
  }

  void begin() {
    leave_queue();
    request_.filter = this;
    if (reservation_) reservation_->begin();
    const bool needs_usage = !request_.charges.token_quotas.empty() && endpoint_ == "completions";
    hides_usage_ = needs_usage && call_.streams && !call_.asks_for_usage;
    if (hides_usage_) rules::ask_for_usage(request_.body->bytes, call_);
  }

  void settle() {
    leave_queue();
    const bool has_begun = request_.filter == this;
    request_.filter = nullptr;
    if (has_begun && !was_sent_ && reservation_) reservation_->cancel();
    if (!was_sent_) return;
    if (budget_ != nullptr && reader_) {
      const auto output = reader_->usage().output.value_or(0);
      budget_->counts.input_tokens.add(reader_->usage().total() - output);
      budget_->counts.output_tokens.add(output);
    }
    charge_quotas(std::max(reader_ ? reader_->usage().total() : 0, guess_usage()));
  }

 private:
  void on_request(http::RequestHead& head) override {
    was_sent_ = true;
    // The usage has to be read from the response, and a decompressor for each stream would double its memory.
    head.headers.remove("Accept-Encoding");
    head.headers.add("Accept-Encoding", "identity");
  }

  void on_response(http::ResponseHead& head) override {
    const auto header = [&](std::string_view name) { return head.headers.get(name); };
    if (reservation_) reservation_->observe(head.status, header);
    if (budget_ != nullptr && head.status == 429) budget_->counts.provider_refused.add();
    if (head.status / 100 != 2) {
      // A refusal has used no tokens of the caller's.
      request_.charges.token_quotas.clear();
      return;
    }
    const auto coding = header("Content-Encoding");
    if (!coding.empty() && !iequals(coding, "identity")) return;
    response_streams_ = iequals(rules::media_type(header("Content-Type")), "text/event-stream");
    if (!response_streams_) {
      reader_.emplace(UsageReader::Form::json);
    } else if (hides_usage_) {
      reader_.emplace(UsageReader::Form::events_without_usage);
      // The body loses bytes on its way.
      head.content_length.reset();
    } else {
      reader_.emplace(UsageReader::Form::events);
    }
  }

  std::string_view filter(std::string_view piece) override {
    response_bytes_ += std::ssize(piece);
    if (!reader_) return piece;
    const auto passed = reader_->read(piece);
    const auto& usage = reader_->usage();
    // Anthropic tells the input at the start of a stream, and others may be waiting for what was reserved too much.
    const bool has_news = usage.final || (usage.input && !has_settled_input_);
    has_settled_input_ = usage.input.has_value();
    if (has_news && reservation_) reservation_->settle(usage);
    if (usage.final) charge_quotas(usage.total());
    return passed;
  }

  void leave_queue() {
    if (!queued_at_) return;
    const auto& counts = budget_->counts;
    counts.waiting.add(-1);
    counts.waits.observe(request_.services.loop.now() - *queued_at_);
    queued_at_.reset();
    if (request_.charges.status == Admission::Status::admitted) counts.admitted.add();
    if (request_.charges.status == Admission::Status::refused) counts.refused.add();
  }

  // Neither dropping a call before its usage, nor a body that only the provider can read, is a way round a quota.
  std::int64_t guess_usage() const {
    const bool is_understood = !call_.model.empty();
    const auto cap = is_understood ? call_.max_output : std::nullopt;
    // An event spends about 50 bytes or more on each token.
    const auto by_size = 1'024 + (response_bytes_ / (response_streams_ ? 50 : 4));
    const auto output = response_streams_ ? std::min(by_size, cap.value_or(by_size)) : cap.value_or(by_size);
    return ((is_understood ? call_.characters : request_bytes_) / 4) + output;
  }

  /// The admission has charged each of them one.
  void charge_quotas(std::int64_t tokens) {
    auto& quotas = request_.charges.token_quotas;
    for (const auto& [limiter, key] : quotas) limiter->adjust(key, std::max<std::int64_t>(0, tokens - 1));
    quotas.clear();
  }

  Request& request_;
  std::string_view endpoint_;
  LlmCall call_;
  const PlannedBudget* budget_ = nullptr;
  std::optional<Reservation> reservation_;
  std::optional<UsageReader> reader_;
  std::optional<Time> queued_at_;
  std::int64_t request_bytes_ = 0;
  std::int64_t response_bytes_ = 0;
  bool response_streams_ = false;
  /// The usage was asked for in the client's name, and is taken out of the response.
  bool hides_usage_ = false;
  bool was_sent_ = false;
  bool has_settled_input_ = false;
};

Metering::Metering(Request& request) : request_(request) {}
Metering::~Metering() = default;

io::Task<Refusal> Metering::read_call() {
  const auto endpoint = metered_endpoint(request_);
  if (endpoint.empty()) co_return std::nullopt;
  request_.llm_provider = endpoint == "messages" ? LlmProvider::anthropic : LlmProvider::openai;
  // A stranger's body is not read and takes nothing from a budget, but still counts against the limits.
  if (require_identity(request_)) co_return std::nullopt;
  call_ = std::make_unique<Call>(request_, endpoint);
  co_return co_await call_->read();
}

void Metering::reserve_tokens() {
  if (call_) call_->reserve_tokens();
}

void Metering::begin() {
  if (call_) call_->begin();
}

void Metering::settle() {
  if (call_) call_->settle();
}

}  // namespace semel::gateway
