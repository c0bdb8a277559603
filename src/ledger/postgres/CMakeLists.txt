semel_folder(postgres
  SOURCES connection.cpp dial.cpp generated_sql.cpp keys.cpp once.cpp outbox.cpp reaper.cpp revisions.cpp rows.cpp schema.cpp stock.cpp store.cpp
  PUBLIC semel_ledger PostgreSQL::PostgreSQL
  PRIVATE Boost::headers)
semel_embed(semel_postgres postgres_sql sql/*.sql)
add_library(semel::postgres ALIAS semel_postgres)
