#include "gateway/llm/provider_errors.hpp"

#include <boost/json/serialize.hpp>

#include "base/json.hpp"

namespace semel::gateway {
namespace {

std::string_view error_type(int status) {
  if (status == 401) return "authentication_error";
  if (status == 429) return "rate_limit_error";
  return status >= 500 ? "api_error" : "invalid_request_error";
}

}  // namespace

std::string provider_error_json(LlmProvider provider, const Problem& problem) {
  boost::json::object error{{"type", error_type(problem.status)}, {"message", as_utf8(problem.detail)}};
  boost::json::object body;
  if (provider == LlmProvider::anthropic) {
    body["type"] = "error";
  } else {
    error["param"] = nullptr;
    error["code"] = problem.status == 429 ? "rate_limit_exceeded" : problem.code;
  }
  body["error"] = std::move(error);
  body["code"] = problem.code;
  body["violated-policies"] = boost::json::array(problem.violated_policies.begin(), problem.violated_policies.end());
  return boost::json::serialize(body) + "\n";
}

}  // namespace semel::gateway
