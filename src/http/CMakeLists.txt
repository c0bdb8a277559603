semel_folder(http
  SOURCES call.cpp exchange.cpp head.cpp listener.cpp loop.cpp reader.cpp relay.cpp server.cpp stream.cpp tls.cpp
          upstreams.cpp
  PUBLIC semel_base
  PRIVATE Boost::headers OpenSSL::SSL)
target_compile_definitions(semel_http PRIVATE BOOST_ASIO_NO_DEPRECATED)
