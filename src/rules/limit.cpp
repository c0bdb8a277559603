#include "semel/limit.hpp"

#include "base/text.hpp"
#include "base/units.hpp"
#include "rules/algorithms.hpp"

namespace semel {

Result<Limit> Limit::parse(std::string_view rate, Algorithm algorithm) {
  auto text = lowered(rate);
  if (const auto per = text.find(" per "); per != std::string::npos) text.replace(per, 5, "/");
  std::string_view period = text;
  const auto quota = parse_count(cut(period, '/'));
  period = trim(period);
  const auto window = parse_duration(concat(period.empty() || is_digit(period.front()) ? "" : "1", period));
  if (!quota || !window) {
    return Error{
        concat("\"", printable(rate),
               R"(" is not a rate; write a count and a period (s, min, h, day), such as "100/min" or "3/60s")")};
  }
  const Limit limit{algorithm, *quota, *window};
  if (auto valid = limit.validate(); !valid) return valid.error();
  return limit;
}

Result<> Limit::validate(bool shared) const {
  if (quota < 0 || quota > max_quota) return Error{concat("the quota must be from 0 to ", max_quota)};
  if (burst < 0 || burst > max_quota) return Error{concat("the burst must be from 1 to ", max_quota)};
  if (window < std::chrono::milliseconds{1} || window > max_window) {
    return Error{"the period must be from 1ms to 366 days"};
  }
  if (algorithm != Algorithm::gcra && burst != 0) return Error{"only the gcra algorithm has a burst"};
  if (algorithm == Algorithm::gcra && !rules::Gcra(*this).is_exact(shared)) {
    return Error{"gcra cannot count this rate exactly; use a rounder quota, a smaller burst or a shorter period"};
  }
  return {};
}

}  // namespace semel
