#pragma once

#include <cstdint>
#include <string>

namespace semel::ledger::sqlite {

/// The space around a ledger's file.
struct Volume {
  /// What the ledger's files take, and what is free besides.
  std::int64_t within_reach = 0;
  /// How much the database may still grow. The rest is for the write-ahead log, and for the replies of running
  /// requests.
  std::int64_t room = 0;
};

/// Also tends a file of reserved space, PATH-reserve, and deletes it when something else has filled the volume. Even
/// deleting records needs a little space, and so does opening the ledger.
Volume tend_volume(const std::string& path);

}  // namespace semel::ledger::sqlite
