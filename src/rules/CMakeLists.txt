semel_folder(rules
  SOURCES canonical_json.cpp fingerprint.cpp keys.cpp limit.cpp llm.cpp llm_call.cpp llm_usage.cpp
          retries.cpp routes.cpp signatures.cpp
  PUBLIC semel_base
  PRIVATE Boost::json)
