semel_folder(counters
  SOURCES admission.cpp limiter.cpp memory/memory_table.cpp
  PUBLIC semel_rules
  PRIVATE Boost::headers)
target_include_directories(semel_counters SYSTEM PRIVATE ${XXHASH_INCLUDE_DIRS})
