semel_folder(relay
  SOURCES attempt.cpp courier.cpp relay.cpp service.cpp target.cpp
  PUBLIC semel_counters semel_http semel_ledger)
add_library(semel::relay ALIAS semel_relay)
