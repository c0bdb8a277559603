find_package(Boost 1.81 ${semel_required} COMPONENTS url)
if(NOT TARGET Boost::url)
  return()
endif()

semel_folder(http
  SOURCES call.cpp clients.cpp exchange.cpp head.cpp listener.cpp loop.cpp reader.cpp relay.cpp server.cpp stream.cpp
          upstreams.cpp url.cpp
  PUBLIC semel_base
  PRIVATE Boost::url OpenSSL::SSL)
target_compile_definitions(semel_http PRIVATE BOOST_ASIO_NO_DEPRECATED)
