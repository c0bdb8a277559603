#include <gtest/gtest.h>

#include <cstdlib>
#include <iostream>
#include <string>

namespace {

std::string variable(const char* name, const char* otherwise) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): no other thread yet.
  return value != nullptr ? value : otherwise;
}

}  // namespace

int main(int count, char** arguments) {
  // The same seed gives the same cases.
  const auto seed = variable("SEMEL_SEED", "1");
  const auto parameters = "seed=" + seed + " max_success=200 " + variable("RC_PARAMS", "");
  setenv("RC_PARAMS", parameters.c_str(), 1);  // NOLINT(concurrency-mt-unsafe): no other thread yet.
  testing::InitGoogleTest(&count, arguments);
  const int result = RUN_ALL_TESTS();
  if (result != 0) std::cerr << "For the same cases again, set SEMEL_SEED=" << seed << '\n';
  return result;
}
