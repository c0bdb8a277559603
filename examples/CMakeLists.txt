add_executable(example_limiter limiter.cpp)
target_link_libraries(example_limiter PRIVATE semel::limiter)
