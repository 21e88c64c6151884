#include "kernel_shim/limits.h"

#include <sys/resource.h>

#include <vector>

#include "kernel_shim/files.h"
#include "kernel_shim/text.h"
#include "kernel_shim/thread.h"

namespace baton::kernel {
namespace {

std::vector<std::string> OwnCgroups(std::string_view controller,
                                    const std::string& root) {
  // The first describes the main thread, which has no mounts once it has ended.
  for (const char* self : {"/proc/self", "/proc/thread-self"}) {
    const std::string mounts = ReadKernelFile(root + self + "/mountinfo");
    if (mounts.empty()) continue;
    return CgroupDirectories(controller,
                             ReadKernelFile(root + self + "/cgroup"), mounts);
  }
  return {};
}

std::optional<int64_t> SoftLimit(int resource) {
  rlimit limit;
  if (getrlimit(resource, &limit) != 0 || limit.rlim_cur > INT64_MAX) {
    return std::nullopt;
  }
  return limit.rlim_cur;
}

}  // namespace

std::optional<double> CgroupCpuQuota(const std::string& directory) {
  std::string text = ReadKernelFile(directory + "/cpu.max");
  if (text.empty()) {
    text = ReadKernelFile(directory + "/cpu.cfs_quota_us") + " " +
           ReadKernelFile(directory + "/cpu.cfs_period_us");
  }
  return ParseCpuMax(text);
}

std::optional<double> CpuQuota(const std::string& root) {
  std::optional<double> tightest;
  for (const std::string& cgroup : OwnCgroups("cpu", root)) {
    const std::optional<double> quota = CgroupCpuQuota(root + cgroup);
    if (quota && (!tightest || *quota < *tightest)) tightest = quota;
  }
  return tightest;
}

ThreadLimit TightestThreadLimit(size_t stack_size, const std::string& root) {
  ThreadLimit tightest = {int64_t{1} << 22, "PID_MAX_LIMIT"};
  const auto consider = [&](const char* name, std::optional<int64_t> limit,
                            int64_t per_thread = 1) {
    if (limit && *limit / per_thread < tightest.count) {
      tightest = {*limit / per_thread, name};
    }
  };
  const auto read = [&](const std::string& path) {
    return ParseCount(ReadKernelFile(root + path));
  };

  consider("kernel.pid_max", read("/proc/sys/kernel/pid_max"));
  consider("kernel.threads-max", read("/proc/sys/kernel/threads-max"));
  consider("RLIMIT_NPROC", SoftLimit(RLIMIT_NPROC));
  for (const std::string& cgroup : OwnCgroups("pids", root)) {
    consider("pids.max", read(cgroup + "/pids.max"));
  }
  if (const auto mappings = read("/proc/sys/vm/max_map_count");
      mappings && !HasLightGuards()) {
    consider("vm.max_map_count", Thread::MostWithoutLightGuards(*mappings));
  }
  const auto mapping = static_cast<int64_t>(
      Thread::MappingSize(stack_size != 0 ? stack_size : DefaultStackSize()));
  consider("RLIMIT_AS", SoftLimit(RLIMIT_AS), mapping);
  consider("RLIMIT_DATA", SoftLimit(RLIMIT_DATA), mapping);
  // Strict accounting charges for a stack whether or not it is touched.
  if (read("/proc/sys/vm/overcommit_memory") == 2) {
    const std::string memory = ReadKernelFile(root + "/proc/meminfo");
    consider("CommitLimit",
             ParseCount(StatusField(memory, "CommitLimit").value_or("")),
             mapping / 1024);
  }
  return tightest;
}

}  // namespace baton::kernel
