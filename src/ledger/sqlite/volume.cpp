#include "ledger/sqlite/volume.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "base/failure.hpp"

namespace semel::ledger::sqlite {
namespace {

/// More than the write-ahead log has between two checkpoints.
constexpr std::int64_t max_reserve_bytes = std::int64_t{24} << 20;
constexpr std::int64_t max_unused_bytes = std::int64_t{1} << 30;
constexpr std::int64_t nearly_nothing = 65'536;

std::int64_t size_of_file(const std::string& path) {
  std::error_code missing;
  const auto size = std::filesystem::file_size(path, missing);
  return missing ? 0 : static_cast<std::int64_t>(size);
}

std::int64_t free_beside(const std::string& path) {
  std::error_code failure;
  const auto space = std::filesystem::space(path, failure);
  if (failure) throw Failure("cannot tell the free space of its volume: " + failure.message());
  // A file system with no set size, such as ramfs, says that it has none at all.
  if (space.capacity == 0) return INT64_MAX / 4;
  return static_cast<std::int64_t>(std::min<std::uintmax_t>(space.available, INT64_MAX / 4));
}

/// Where the file system cannot reserve space, the file stays empty.
void make_reserve(const std::string& path, std::int64_t bytes) {
  const int file = open(path.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0600);
  if (file < 0) return;
  (void)fallocate(file, 0, 0, bytes);
  close(file);
}

}  // namespace

Volume tend_volume(const std::string& path) {
  const auto reserve = path + "-reserve";
  const auto log_bytes = size_of_file(path + "-wal");
  const auto ledger_bytes = size_of_file(path) + log_bytes;
  const auto free_before = free_beside(path);
  const auto wanted = std::min(max_reserve_bytes, (ledger_bytes + free_before) / 12);
  if (free_before < nearly_nothing) unlink(reserve.c_str());
  if (free_before > 2 * max_reserve_bytes || free_before > ledger_bytes + max_reserve_bytes) {
    make_reserve(reserve, wanted);
  }

  const auto free = free_beside(path);
  const auto reserved = size_of_file(reserve);
  const auto within_reach = ledger_bytes + reserved + free;
  const auto unused = std::min(max_unused_bytes, within_reach / 4);
  const auto still_needed = std::max(unused - log_bytes - reserved, unused / 4);
  return {within_reach, std::max<std::int64_t>(0, free - still_needed)};
}

}  // namespace semel::ledger::sqlite
