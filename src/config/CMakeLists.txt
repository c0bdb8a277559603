find_package(Boost 1.81 REQUIRED COMPONENTS url)
find_package(tomlplusplus 3.3 REQUIRED)
semel_folder(config
  SOURCES identity.cpp limits.cpp load.cpp routes.cpp value.cpp
  PUBLIC semel_rules
  PRIVATE semel_http Boost::url tomlplusplus::tomlplusplus)
