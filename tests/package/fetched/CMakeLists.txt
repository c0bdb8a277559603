cmake_minimum_required(VERSION 3.25)
project(fetched LANGUAGES CXX)

include(FetchContent)
FetchContent_Declare(semel GIT_REPOSITORY ${SEMEL_URL} GIT_TAG main)
FetchContent_MakeAvailable(semel)

add_executable(limiter ../installed/limiter.cpp)
target_link_libraries(limiter PRIVATE semel::limiter)
