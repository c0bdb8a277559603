find_package(CLI11 2.1 REQUIRED)
add_executable(semel allocator.cpp commands.cpp keys.cpp main.cpp outbox.cpp serve.cpp stock.cpp)
target_include_directories(semel PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(semel PRIVATE SEMEL_VERSION="${PROJECT_VERSION}")
target_link_libraries(semel PRIVATE semel_instance semel_postgres semel_redis semel_sqlite Boost::json CLI11::CLI11)

# The sanitizers bring their own allocator.
if(NOT SEMEL_SANITIZE)
  find_package(mimalloc 2 REQUIRED)
  target_link_libraries(semel PRIVATE mimalloc)
  target_compile_definitions(semel PRIVATE SEMEL_MIMALLOC)
endif()
