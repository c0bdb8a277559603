#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <filesystem>

#include "base/file.hpp"
#include "base/text.hpp"
#include "ledger/sqlite/records.hpp"

namespace semel::ledger::sqlite {
namespace {

/// A file that is deleted unless it gets its final name, so that a copy which failed is never taken for a backup.
class PartialFile {
 public:
  explicit PartialFile(const std::string& target)
      : target_(target), path_(target + ".partial-XXXXXX"), descriptor_(mkostemp(path_.data(), O_CLOEXEC)) {
    require(descriptor_ >= 0);
  }
  ~PartialFile() {
    close(descriptor_);
    unlink(path_.c_str());
    unlink((path_ + "-journal").c_str());
  }
  PartialFile(const PartialFile&) = delete;
  PartialFile& operator=(const PartialFile&) = delete;

  const std::string& path() const { return path_; }

  void finish_like(const std::string& original) const {
    struct stat model{};
    require(stat(original.c_str(), &model) == 0);
    // Only root can give a file away. With another group, the group's rights would open it to other people.
    const bool has_group = fchown(descriptor_, model.st_uid, model.st_gid) == 0 ||
                           fchown(descriptor_, static_cast<uid_t>(-1), model.st_gid) == 0;
    require(fchmod(descriptor_, model.st_mode & (has_group ? 0777 : 0707)) == 0);
    require(fsync(descriptor_) == 0);
    const bool renamed = renameat2(AT_FDCWD, path_.c_str(), AT_FDCWD, target_.c_str(), RENAME_NOREPLACE) == 0;
    // NFS does not know that flag, but has links, which replace nothing either.
    require(renamed || (errno == EINVAL && link(path_.c_str(), target_.c_str()) == 0));
    const int folder = open(std::filesystem::path(target_).parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0) return;
    fsync(folder);
    close(folder);
  }

 private:
  void require(bool succeeded) const {
    if (!succeeded) throw Failure(concat("cannot write ", target_, ": ", system_error_text()));
  }

  std::string target_;
  std::string path_;
  int descriptor_;
};

}  // namespace

// SQLite's backup API starts again at each write by another connection. VACUUM INTO reads one snapshot.
void back_up(const std::string& path, const std::string& target) {
  const Database database(path, Database::Missing::fail, {});
  if (!Statement(database.connection(), "SELECT 1 FROM sqlite_master WHERE name = 'semel_version'").integer()) {
    throw Failure("it is not a ledger");
  }
  if (std::filesystem::exists(target)) throw Failure(target + " exists already, and is left as it is; name a new file");
  std::error_code unresolved;
  const auto resolved = [&](const std::string& file) {
    return std::filesystem::weakly_canonical(std::filesystem::absolute(file), unresolved).string();
  };
  for (const auto* ending : {"-journal", "-wal", "-shm", "-reserve"}) {
    if (resolved(target) == resolved(path) + ending) {
      throw Failure(target + " is a name that the ledger itself needs; choose another");
    }
  }
  const PartialFile copy(std::filesystem::absolute(target));
  Statement(database.connection(), "VACUUM INTO ?1").execute(copy.path());
  copy.finish_like(path);
}

}  // namespace semel::ledger::sqlite
