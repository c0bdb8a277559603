semel_folder(relay
  SOURCES courier.cpp deliver.cpp engine.cpp relay.cpp target.cpp
  PUBLIC semel_counters semel_http semel_ledger)
add_library(semel::relay ALIAS semel_relay)
