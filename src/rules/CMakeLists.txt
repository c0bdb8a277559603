semel_folder(rules
  SOURCES canonical_json.cpp fingerprint.cpp keys.cpp limit.cpp routes.cpp
  PUBLIC semel_base
  PRIVATE Boost::json)
