semel_folder(redis
  SOURCES link.cpp node.cpp config.cpp redis_store.cpp script.cpp topology.cpp
  PUBLIC semel_counters
  PRIVATE Boost::headers OpenSSL::SSL PkgConfig::SEMEL_HIREDIS)
semel_embed(semel_redis redis_lua decide.lua)
add_library(semel::redis ALIAS semel_redis)
