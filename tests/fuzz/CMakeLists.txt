# With libFuzzer, which needs the asan build's Clang. `./dev fuzz` runs them.
add_executable(fuzz targets.cpp)
target_include_directories(fuzz PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(fuzz PRIVATE semel_counters semel_http)
target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
