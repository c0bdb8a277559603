semel_folder(rules
  SOURCES canonical_json.cpp fingerprint.cpp json_members.cpp key_record.cpp keyed_request.cpp keys.cpp known_headers.cpp ledger_space.cpp limit.cpp llm.cpp
          llm_call.cpp llm_usage.cpp name_patterns.cpp retries.cpp routes.cpp signatures.cpp webhook_event.cpp
  PUBLIC semel_base
  PRIVATE Boost::json)
