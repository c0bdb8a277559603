find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)

add_executable(unit_tests
  admission_test.cpp fingerprint_test.cpp key_store_test.cpp limiter_model_test.cpp limiter_test.cpp main.cpp
  parsing_test.cpp)
target_include_directories(unit_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(unit_tests PRIVATE semel_counters semel_ledger GTest::gtest rapidcheck)
# One translation unit reads the two test frameworks' headers once. Unoptimised, it also compiles quickly.
set_target_properties(unit_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(unit_tests PRIVATE -O0)
