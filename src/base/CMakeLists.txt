semel_folder(base
  SOURCES address.cpp assert.cpp clock.cpp digest.cpp file.cpp json.cpp line_file.cpp log.cpp process_limits.cpp
          text.cpp tls.cpp units.cpp worker.cpp
  PUBLIC Threads::Threads
  PRIVATE Boost::json OpenSSL::SSL spdlog::spdlog)
