#include "base/process_limits.hpp"

#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <filesystem>

#include "base/file.hpp"
#include "base/text.hpp"

namespace semel {
namespace {

std::int64_t bounded(rlim_t limit) { return static_cast<std::int64_t>(std::min<rlim_t>(limit, INT64_MAX)); }

/// A file that is missing, or says "max", sets no limit.
std::int64_t limit_in(const std::string& path) {
  const auto text = read_file(path, 64);
  std::string_view lines = text ? std::string_view(*text) : "";
  return to_integer(cut(lines, '\n')).value_or(INT64_MAX);
}

std::int64_t control_group_memory() {
  // The second is where a container has it under the first version of control groups.
  auto least = std::min(limit_in("/sys/fs/cgroup/memory.max"), limit_in("/sys/fs/cgroup/memory/memory.limit_in_bytes"));
  const auto groups = read_file("/proc/self/cgroup", 65'536);
  for (std::string_view lines = groups ? std::string_view(*groups) : ""; !lines.empty();) {
    const auto line = cut(lines, '\n');
    if (!line.starts_with("0::/")) continue;
    for (std::filesystem::path group = line.substr(4); !group.empty(); group = group.parent_path()) {
      least = std::min(least, limit_in("/sys/fs/cgroup" / group / "memory.max"));
    }
  }
  return least;
}

}  // namespace

std::int64_t usable_cpus() {
  cpu_set_t allowed;
  std::int64_t cpus = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  if (const auto text = read_file("/sys/fs/cgroup/cpu.max", 64)) {
    std::string_view rest = *text;
    const auto quota = to_integer(cut(rest, ' '));
    const auto period = to_integer(cut(rest, '\n'));
    if (quota > 0 && period > 0) cpus = std::min(cpus, (*quota + *period - 1) / *period);
  }
  return cpus;
}

std::int64_t usable_memory() {
  auto least = std::min(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE), control_group_memory());
  for (const auto resource : {RLIMIT_DATA, RLIMIT_AS}) {
    if (rlimit limit{}; getrlimit(resource, &limit) == 0) least = std::min(least, bounded(limit.rlim_cur));
  }
  return least;
}

std::int64_t allow_all_descriptors() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const rlimit raised{limit.rlim_max, limit.rlim_max};
  return bounded(setrlimit(RLIMIT_NOFILE, &raised) == 0 ? raised.rlim_cur : limit.rlim_cur);
}

}  // namespace semel
