semel_folder(ledger
  SOURCES batcher.cpp checks.cpp key_ledger.cpp ledger.cpp upkeep.cpp
  PUBLIC semel_rules
  PRIVATE Boost::headers)

# The program needs both stores. A user of the library gets those whose headers are installed.
find_package(SQLite3 3.35 ${semel_required})
if(SQLite3_FOUND)
  add_subdirectory(sqlite)
endif()
find_package(PostgreSQL 14 ${semel_required})
if(PostgreSQL_FOUND)
  add_subdirectory(postgres)
endif()
