find_package(SQLite3 REQUIRED)

add_executable(bench_limiter EXCLUDE_FROM_ALL limiter.cpp)
target_link_libraries(bench_limiter PRIVATE semel::limiter)

add_executable(bench_sqlite_loop EXCLUDE_FROM_ALL peers/sqlite_loop.cpp)
target_link_libraries(bench_sqlite_loop PRIVATE SQLite::SQLite3)

add_executable(bench_hot_item EXCLUDE_FROM_ALL hot_item.cpp)
target_link_libraries(bench_hot_item PRIVATE semel::postgres)

add_executable(bench_shared_limiter EXCLUDE_FROM_ALL shared_limiter.cpp)
target_link_libraries(bench_shared_limiter PRIVATE semel::redis)

add_executable(bench_sweep_library EXCLUDE_FROM_ALL sweep_library.cpp)
target_link_libraries(bench_sweep_library PRIVATE semel::limiter semel::postgres semel::sqlite)

add_custom_target(benchmarks
  DEPENDS bench_shared_limiter bench_hot_item bench_limiter bench_sqlite_loop bench_sweep_library)
