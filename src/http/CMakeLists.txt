find_package(Boost 1.81 ${semel_required} COMPONENTS url)
if(NOT TARGET Boost::url OR NOT TARGET semel_io)
  return()
endif()

semel_folder(http
  SOURCES call.cpp capacity.cpp client.cpp downstreams.cpp head.cpp headers.cpp origin.cpp proxy.cpp stored.cpp url.cpp
          http1/client_stream.cpp http1/reader.cpp http1/server.cpp http1/server_stream.cpp http1/writer.cpp
  PUBLIC semel_io
  PRIVATE Boost::url)
