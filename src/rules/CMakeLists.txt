semel_folder(rules
  SOURCES canonical_json.cpp fingerprint.cpp keys.cpp limit.cpp retries.cpp routes.cpp signatures.cpp
  PUBLIC semel_base
  PRIVATE Boost::json)
