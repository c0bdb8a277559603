find_package(tomlplusplus 3.3 REQUIRED)
semel_folder(config
  SOURCES budgets.cpp destinations.cpp identity.cpp limits.cpp load.cpp routes.cpp value.cpp
  PUBLIC semel_http semel_rules
  PRIVATE tomlplusplus::tomlplusplus)
