pkg_check_modules(CJOSE REQUIRED IMPORTED_TARGET cjose>=0.6.2)
semel_folder(gateway
  SOURCES access_log.cpp buffer_share.cpp counts.cpp forward.cpp gateway.cpp identity.cpp jose.cpp keyed.cpp keyed_run.cpp
          keyed_transaction.cpp limit_key.cpp limits.cpp metering.cpp plan.cpp reply.cpp routing.cpp same_request.cpp
          server.cpp sizing.cpp tokens.cpp traffic.cpp webhook.cpp whole_body.cpp
  PUBLIC semel_config semel_counters semel_http semel_ledger semel_relay
  PRIVATE Boost::json OpenSSL::Crypto PkgConfig::CJOSE)
