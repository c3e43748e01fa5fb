#include "daemon/exec/capacity.h"

#include <sched.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <optional>

#include "common/base/files.h"
#include "common/base/text.h"

namespace opkiln {
namespace {

constexpr int kMaxCpus = 8192;

// The folders of a controller's group and of all groups above it, innermost first.
// A container may show only the last few.
Strings Groups(std::string_view cgroup, std::string_view controller, const std::string& root) {
  std::string mount = root + "/sys/fs/cgroup";
  std::string_view path;
  for (std::string_view line : Split(cgroup, "\n")) {
    // NUMBER:CONTROLLERS:PATH, and v2 names no controller.
    line.remove_prefix(line.find(':') + 1);
    const std::string_view controllers = line.substr(0, line.find(':'));
    const bool v1 = std::ranges::contains(Split(controllers, ","), controller);
    if (v1 || controllers.empty()) path = After(line, ":");
    if (!v1) continue;
    mount = Absolute(controller, mount);
    break;
  }
  Strings folders = {mount};
  for (const std::string_view name : Split(path, "/")) {
    if (name == "..") return {mount};
    folders.insert(folders.begin(), Absolute(name, folders[0]));
  }
  return folders;
}

std::string Text(const std::string& path) { return ReadFile(path).value_or(""); }

std::optional<uint64_t> FirstNumber(std::string_view text) {
  const auto words = Split(text, " \n");
  return words.empty() ? std::nullopt : ParseInteger<uint64_t>(words[0]);
}

// Returns the number in a file, or nullopt for "max", -1 and a missing file.
std::optional<uint64_t> Number(const std::string& path) { return FirstNumber(Text(path)); }

uint64_t FreeMemory(const std::string& group, uint64_t node_total) {
  uint64_t limit = UINT64_MAX;
  for (const char* name : {"/memory.max", "/memory.high", "/memory.limit_in_bytes"}) {
    limit = std::min(limit, Number(group + name).value_or(UINT64_MAX));
  }
  if (limit >= node_total) return UINT64_MAX;
  const std::optional<uint64_t> v1_used = Number(group + "/memory.usage_in_bytes");
  uint64_t used = v1_used ? *v1_used : Number(group + "/memory.current").value_or(0);
  const std::string stat = Text(group + "/memory.stat");
  for (const char* cache : {"inactive_file ", "active_file "}) {
    const std::string key = (v1_used ? "\ntotal_" : "\n") + std::string(cache);
    used -= std::min(used, FirstNumber(After(stat, key)).value_or(0));
  }
  return limit - std::min(limit, used);
}

uint64_t CoreQuota(const std::string& group) {
  const std::string v2 = Text(group + "/cpu.max");
  const auto quota = v2.empty() ? Number(group + "/cpu.cfs_quota_us") : FirstNumber(v2);
  if (!quota) return kMaxCpus;
  const auto period =
      v2.empty() ? Number(group + "/cpu.cfs_period_us") : FirstNumber(After(v2, " "));
  const uint64_t slice = std::max<uint64_t>(1, period.value_or(1));
  return std::clamp<uint64_t>((*quota + slice - 1) / slice, 1, kMaxCpus);
}

int OwnCores() {
  std::array<cpu_set_t, kMaxCpus / CPU_SETSIZE> cores{};
  if (sched_getaffinity(0, sizeof(cores), cores.data()) != 0) return 1;
  return std::max(CPU_COUNT_S(sizeof(cores), cores.data()), 1);
}

// The kernel counts each thread of a user against `ulimit -u`, and does not tell the sum.
uint64_t ThreadsOfThisUser(const std::string& root) {
  uint64_t threads = 0;
  for (const std::string& name : ListFolder(root + "/proc")) {
    struct stat tasks{};
    // The link count of /proc/PID/task is the number of threads plus two.
    if (ParseInteger<int>(name) && stat((root + "/proc/" + name + "/task").c_str(), &tasks) == 0 &&
        tasks.st_uid == getuid())
      threads += std::max<uint64_t>(tasks.st_nlink, 3) - 2;
  }
  return threads;
}

void ApplyUserLimit(const std::string& root, Capacity& capacity) {
  rlimit limit{};
  if (getuid() == 0 || getrlimit(RLIMIT_NPROC, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY)
    return;
  // /proc/loadavg gives the threads of all users in one read. That upper bound usually fits the
  // limit, which spares a scan of /proc.
  uint64_t used = FirstNumber(After(Text(root + "/proc/loadavg"), "/")).value_or(UINT64_MAX / 2);
  if (used + (16 * static_cast<uint64_t>(capacity.cores)) + 32 > limit.rlim_cur)
    used = ThreadsOfThisUser(root);
  capacity.processes = std::min<uint64_t>(
      capacity.processes, limit.rlim_cur - std::min<uint64_t>(limit.rlim_cur, used));
  capacity.process_limit = std::min<uint64_t>(capacity.process_limit, limit.rlim_cur);
}

}  // namespace

Capacity MeasureCapacity(const std::string& root) {
  const std::string cgroup = Text(root + "/proc/self/cgroup");
  const std::string meminfo = Text(root + "/proc/meminfo");
  const uint64_t total = FirstNumber(After(meminfo, "MemTotal:")).value_or(0) << 10;
  Capacity capacity{OwnCores(), FirstNumber(After(meminfo, "MemAvailable:")).value_or(0) << 10};
  for (const std::string& group : Groups(cgroup, "memory", root)) {
    capacity.memory = std::min(capacity.memory, FreeMemory(group, total));
  }
  for (const std::string& group : Groups(cgroup, "cpu", root)) {
    capacity.cores = std::min(capacity.cores, static_cast<int>(CoreQuota(group)));
  }
  for (const std::string& group : Groups(cgroup, "pids", root)) {
    if (const auto limit = Number(group + "/pids.max")) {
      const uint64_t used = Number(group + "/pids.current").value_or(0);
      capacity.processes = std::min(capacity.processes, *limit - std::min(*limit, used));
      capacity.process_limit = std::min(capacity.process_limit, *limit);
    }
  }
  ApplyUserLimit(root, capacity);
  return capacity;
}

Cpus CpusOfCgroup(std::string_view cgroup, const std::string& root) {
  if (cgroup.empty()) return {};
  for (const std::string& group : Groups(cgroup, "cpuset", root)) {
    const std::string list =
        Text(group + "/cpuset.cpus.effective") + Text(group + "/cpuset.effective_cpus");
    Cpus cpus;
    for (const std::string_view range : Split(list, ",\n")) {
      const int first = ParseInteger<int>(range.substr(0, range.find('-'))).value_or(kMaxCpus);
      const int last = ParseInteger<int>(After(range, "-")).value_or(first);
      for (int cpu = first; cpu <= last && cpu < kMaxCpus; ++cpu) cpus.push_back(cpu);
    }
    if (!cpus.empty()) return cpus;
  }
  return {};
}

}  // namespace opkiln
