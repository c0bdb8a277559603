find_package(SQLite3 3.35 REQUIRED)
semel_folder(ledger
  SOURCES key_ledger.cpp sqlite/database.cpp sqlite/schema.cpp sqlite/sqlite_keys.cpp
  PUBLIC semel_rules
  PRIVATE SQLite::SQLite3 Boost::headers)
