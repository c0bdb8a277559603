add_library(simulated_platform STATIC machine.cpp network.cpp)
target_include_directories(simulated_platform PUBLIC ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(simulated_platform PUBLIC semel_io)

find_package(CLI11 2.1 REQUIRED)
add_executable(simulate
  application.cpp auditor.cpp clients.cpp faults.cpp faulty_store.cpp main.cpp plants.cpp run.cpp server.cpp)
target_link_libraries(simulate PRIVATE simulated_platform semel_instance semel_sqlite CLI11::CLI11)
if(NOT SEMEL_SANITIZE)
  find_package(mimalloc 2 REQUIRED)
  target_link_libraries(simulate PRIVATE mimalloc)
endif()
