find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)

function(semel_tests name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LINK")
  add_executable(${name} ${arg_SOURCES} ${PROJECT_SOURCE_DIR}/tests/unit/main.cpp)
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name} PRIVATE ${arg_LINK} GTest::gtest rapidcheck)
  # One translation unit reads the two test frameworks' headers once. Unoptimised, it also compiles quickly.
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_compile_options(${name} PRIVATE -O0)
endfunction()

add_subdirectory(unit)
add_subdirectory(ledger)
add_subdirectory(fixtures)
if(SEMEL_SANITIZE MATCHES "address")
  add_subdirectory(fuzz)
endif()
