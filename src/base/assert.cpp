#include "base/assert.hpp"

#include <cstdio>
#include <cstdlib>

#include "base/text.hpp"

namespace semel {

// The log's own thread would not get to write the line.
void fail_assertion(std::string_view invariant, const std::source_location& where) {
  const auto line = concat("semel: ", where.file_name(), ":", where.line(), ": assertion failed: ", invariant, "\n");
  (void)std::fputs(line.c_str(), stderr);
  std::abort();
}

}  // namespace semel
