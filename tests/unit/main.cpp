#include <gtest/gtest.h>

#include <cstdlib>

int main(int count, char** arguments) {
  // The same cases on every run, unless the caller asks for others.
  setenv("RC_PARAMS", "seed=1 max_success=200", 0);  // NOLINT(concurrency-mt-unsafe): no other thread yet.
  testing::InitGoogleTest(&count, arguments);
  return RUN_ALL_TESTS();
}
