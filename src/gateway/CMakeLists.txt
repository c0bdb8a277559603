pkg_check_modules(CJOSE REQUIRED IMPORTED_TARGET cjose>=0.6.2)
semel_folder(gateway
  SOURCES gateway.cpp plan.cpp routing.cpp server.cpp sizing.cpp
          bodies/buffer_share.cpp bodies/held_body.cpp
          forwarding/forward.cpp forwarding/upstream_request.cpp
          identity/identify.cpp identity/jose.cpp identity/tokens.cpp
          keys/answers.cpp keys/claimant.cpp keys/keyed.cpp keys/keyed_driver.cpp keys/recorder.cpp keys/same_request.cpp
          limits/admit.cpp limits/limit_key.cpp limits/rate_limit_headers.cpp
          llm/metering.cpp llm/provider_errors.cpp
          responses/cors.cpp responses/problem.cpp responses/respond.cpp
          telemetry/access_log.cpp telemetry/counts.cpp telemetry/traffic.cpp
          webhooks/accept.cpp
  PUBLIC semel_config semel_counters semel_http semel_ledger
  PRIVATE Boost::json OpenSSL::Crypto PkgConfig::CJOSE)
