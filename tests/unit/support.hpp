#pragma once

#include <gtest/gtest.h>
#include <rapidcheck.h>
#include <rapidcheck/gtest.h>

#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <string>
#include <thread>
#include <vector>

#include "semel/clock.hpp"

namespace semel {

using namespace std::chrono_literals;

/// A seeded choice from `least` to `most`, inside a property.
inline std::int64_t pick(std::int64_t least, std::int64_t most) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(least, most + 1));
}

inline void on_threads(int count, const std::function<void(int)>& work) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int i = 0; i < count; ++i) threads.emplace_back(work, i);
}

/// For a test that would fill the output with warnings.
class HiddenLog {
 public:
  HiddenLog() { testing::internal::CaptureStderr(); }
  ~HiddenLog() { testing::internal::GetCapturedStderr(); }
  HiddenLog(const HiddenLog&) = delete;
  HiddenLog& operator=(const HiddenLog&) = delete;
};

class TemporaryFolder {
 public:
  TemporaryFolder() { EXPECT_NE(mkdtemp(path_.data()), nullptr); }
  ~TemporaryFolder() { std::filesystem::remove_all(path_); }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  std::string file(const std::string& name) const { return path_ + "/" + name; }

 private:
  std::string path_ = std::filesystem::temp_directory_path() / "semel-test-XXXXXX";
};

}  // namespace semel
