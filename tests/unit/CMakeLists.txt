semel_tests(unit_tests
  SOURCES admission_test.cpp budget_test.cpp call_test.cpp fingerprint_test.cpp http_test.cpp keyed_request_test.cpp
          limiter_model_test.cpp limiter_test.cpp parsing_test.cpp rules_test.cpp shared_test.cpp
  LINK semel::redis simulated_platform semel_http)
