semel_folder(counters
  SOURCES admission.cpp backlog.cpp budget.cpp limiter.cpp memory/memory_table.cpp shared_admission.cpp
          shared_limit.cpp
  PUBLIC semel_rules
  PRIVATE Boost::headers)
target_include_directories(semel_counters SYSTEM PRIVATE ${XXHASH_INCLUDE_DIRS})

pkg_check_modules(SEMEL_HIREDIS ${semel_required} IMPORTED_TARGET GLOBAL hiredis>=0.14)
if(SEMEL_HIREDIS_FOUND)
  add_subdirectory(redis)
endif()
