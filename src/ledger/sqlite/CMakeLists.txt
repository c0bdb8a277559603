semel_folder(sqlite
  SOURCES backup.cpp commit_guard.cpp database.cpp keys.cpp once.cpp outbox.cpp reap.cpp revisions.cpp schema.cpp stock.cpp
          store.cpp volume.cpp webhooks.cpp
  PUBLIC semel_ledger SQLite::SQLite3
  PRIVATE Boost::headers)
add_library(semel::sqlite ALIAS semel_sqlite)
