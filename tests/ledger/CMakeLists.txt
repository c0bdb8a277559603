# These need servers, so e2e/library.test.mjs runs them.
semel_tests(ledger_tests
  SOURCES key_store_test.cpp once_test.cpp outbox_test.cpp stock_test.cpp
  LINK semel::postgres semel::relay semel::sqlite)
