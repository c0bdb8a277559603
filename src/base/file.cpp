#include "base/file.hpp"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <fstream>
#include <system_error>

#include "base/text.hpp"

namespace semel {

Result<std::string> read_file(const std::string& path, std::size_t max_bytes) {
  std::ifstream file(path, std::ios::binary);
  std::string content;
  std::array<char, 16'384> block{};
  while (file && content.size() <= max_bytes) {
    file.read(block.data(), block.size());
    content.append(block.data(), file.gcount());
  }
  if (content.size() > max_bytes) return Error{concat(path, " is larger than the limit of ", max_bytes, " bytes")};
  if (!file.eof()) return Error{concat("cannot read ", path, ": ", system_error_text())};
  return content;
}

Result<> check_writable(const std::string& path) {
  const auto place = access(path.c_str(), F_OK) == 0 ? path : path.substr(0, path.rfind('/') + 1) + ".";
  if (access(place.c_str(), W_OK) == 0) return {};
  return Error{concat("cannot write to ", path, ": ", system_error_text())};
}

std::string system_error_text() { return std::generic_category().message(errno); }

}  // namespace semel
