semel_folder(admin
  SOURCES messages.cpp
  PUBLIC semel_gateway Boost::json)
