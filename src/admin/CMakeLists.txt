pkg_check_modules(PROMETHEUS REQUIRED IMPORTED_TARGET prometheus-cpp-core>=1.0)
semel_folder(admin
  SOURCES api.cpp arguments.cpp keys.cpp limits.cpp messages.cpp metrics_text.cpp server.cpp stock.cpp token.cpp watch.cpp
  PUBLIC semel_gateway Boost::json
  PRIVATE PkgConfig::PROMETHEUS)
target_compile_definitions(semel_admin PRIVATE SEMEL_VERSION="${PROJECT_VERSION}")

# The files that it serves, each with its name.
semel_embed(semel_admin admin_texts console/* openapi.json)
file(GLOB served RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} console/* openapi.json)
foreach(file IN LISTS served)
  cmake_path(GET file FILENAME name)
  string(MAKE_C_IDENTIFIER ${name} name)
  string(APPEND pairs "std::pair(std::string_view(\"${file}\"), ${name}),\n")
endforeach()
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/embedded/admin_files.hpp @ONLY CONTENT "#pragma once
#include <array>
#include <utility>
#include \"embedded/admin_texts.hpp\"
namespace semel::embedded {
inline constexpr std::array admin_files{@pairs@};
}
")
