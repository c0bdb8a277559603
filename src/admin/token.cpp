#include "admin/token.hpp"

#include <unistd.h>

#include "base/digest.hpp"
#include "base/file.hpp"
#include "base/log.hpp"
#include "base/text.hpp"

namespace semel::admin {
namespace {

bool needs_making(const config::AdminSettings& settings) {
  return settings.token.empty() && access(settings.token_file.c_str(), F_OK) != 0;
}

/// Whole or not at all, and only for its owner. Of instances that start together, the first wins.
Result<> make_token_file(const std::string& path) {
  std::array<char, 24> random{};
  fill_random(std::as_writable_bytes(std::span(random)));
  const auto text = to_hex(bytes_of(random)) + "\n";
  auto draft = path + ".XXXXXX";
  const int file = mkstemp(draft.data());
  const bool made = file >= 0 && write(file, text.data(), text.size()) == std::ssize(text) && fsync(file) == 0 &&
                    (link(draft.c_str(), path.c_str()) == 0 || errno == EEXIST);
  const auto cause = system_error_text();
  if (file >= 0) {
    close(file);
    unlink(draft.c_str());
  }
  if (!made) return Error{concat("admin: cannot make the token file ", path, ": ", cause)};
  log::info("the admin token is in " + path);
  return {};
}

}  // namespace

Result<std::string> load_token(const config::AdminSettings& settings) {
  if (!settings.token.empty()) return settings.token;
  if (const auto made = needs_making(settings) ? make_token_file(settings.token_file) : Result<>(); !made) {
    return made.error();
  }
  const auto text = read_file(settings.token_file, 4'096);
  if (!text) return Error{"admin: " + text.error().message};
  const auto line = without_byte_order_mark(*text);
  const auto token = trim(line.substr(0, line.find_first_of("\r\n")));
  if (token.empty() || printable(token) != token) {
    return Error{concat("admin: ", settings.token_file, " must hold a token of printable ASCII on its first line")};
  }
  return std::string(token);
}

Result<> check_token(const config::AdminSettings& settings) {
  if (needs_making(settings)) return check_writable(settings.token_file);
  const auto token = load_token(settings);
  return token ? Result<>() : token.error();
}

}  // namespace semel::admin
