add_executable(example_limiter limiter.cpp)
target_link_libraries(example_limiter PRIVATE semel::limiter)

add_executable(example_lesson_plans lesson_plans.cpp)
target_link_libraries(example_lesson_plans PRIVATE semel::postgres semel::sqlite)
