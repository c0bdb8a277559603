pkg_check_modules(SEMEL_CARES ${semel_required} IMPORTED_TARGET libcares>=1.18)
if(NOT TARGET PkgConfig::SEMEL_CARES)
  return()
endif()

semel_folder(io
  SOURCES connection.cpp dispatcher.cpp listener.cpp loop.cpp offload.cpp tls_socket.cpp
          system/platform.cpp system/resolver.cpp system/tcp.cpp
  PUBLIC semel_base
  PRIVATE OpenSSL::SSL PkgConfig::SEMEL_CARES)
