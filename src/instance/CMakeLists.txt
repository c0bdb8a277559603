semel_folder(instance
  SOURCES instance.cpp targets.cpp
  PUBLIC semel_admin semel_gateway semel_relay)
